package api

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestTheReferenceHasEveryRouteMessageAndCode(t *testing.T) {
	var reference string
	for _, page := range testenv.Must(filepath.Glob("../../../docs/reference/*.md"))(t) {
		// The generated list has every route. This test is for the pages that give bodies and replies.
		if filepath.Base(page) != "routes.md" {
			reference += string(testenv.Must(os.ReadFile(page))(t))
		}
	}
	var names []string
	for _, route := range new(Server).routes() {
		if strings.Contains(route.pattern, "/api/") {
			names = append(names, route.pattern)
		}
	}
	for code := range statusOf {
		names = append(names, string(code))
	}
	for _, name := range names {
		if !strings.Contains(reference, "`"+name+"`") {
			t.Errorf("%s is missing", name)
		}
	}
	for _, m := range slices.Concat(protocol.FromClient, protocol.FromServer) {
		words := []string{m.Type() + "`"}
		for field := range reflect.TypeOf(m).Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			words = append(words, key)
		}
		if !slices.ContainsFunc(strings.Split(reference, "\n| "), func(row string) bool {
			return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(row, "`"+word) })
		}) {
			t.Errorf("no row has all of %q", words)
		}
	}
}
