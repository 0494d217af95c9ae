package report

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

const tableStart, tableEnd = "<!-- The benchmark writes from here -->\n", "<!-- to here. -->\n"

// Rewrite replaces the table of a Markdown page, and the chart of the same name beside it.
func (r Run) Rewrite(page string) error {
	if len(r.Failures) > 0 {
		return fmt.Errorf("%s is left as it was, because a row failed", page)
	}
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(old), tableStart)
	_, after, found := strings.Cut(rest, tableEnd)
	if !found {
		return fmt.Errorf("%s needs these two lines around its table:\n%s%s", page, tableStart, tableEnd)
	}
	return errors.Join(
		os.WriteFile(page, []byte(before+tableStart+"\n"+r.Markdown()+"\n"+tableEnd+after), 0o644),
		os.WriteFile(strings.TrimSuffix(page, ".md")+".svg", []byte(r.Chart()), 0o644),
	)
}
