package debug

import (
	"fmt"
	"strings"
	"testing"
)

func TestALineIsFoundByItsText(t *testing.T) {
	const source = "a := 1\r\n\treturn a + 1\r\n\treturn a\r\n}\r\n}"
	for _, c := range []struct {
		near       int
		text, want string
	}{
		{0, ":=", "1 <nil>"}, {0, "return a", "3 <nil>"}, {1, "return", "2 <nil>"}, {9, "}", "5 <nil>"}, {5, "", "5 <nil>"},
		{0, "}", "2 lines have that text, such as [4 5]"}, {0, "b", "no line of the file has"}, {6, "", "only 5 lines"},
	} {
		if got := fmt.Sprint(lineOf(source, c.near, c.text)); !strings.Contains(got, c.want) {
			t.Errorf("%q near %d: got %s, want %s", c.text, c.near, got, c.want)
		}
	}
}
