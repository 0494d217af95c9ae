package config

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func docsPage(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestEveryKeyIsDocumentedWithItsDefault(t *testing.T) {
	rows := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z_.]+)` \\| (.*?) \\|").FindAllStringSubmatch(docsPage(t), -1) {
		rows[row[1]] = row[2]
	}
	defaults := Default(env{}.get)
	for _, k := range keys {
		cell, found := rows[k.name]
		if !found {
			t.Errorf("%s is not documented", k.name)
		}
		delete(rows, k.name)
		// Only a default that depends on the user is described in words.
		var documented Config
		if value, literal := strings.CutPrefix(cell, "`"); literal {
			if err := k.set(&documented, strings.TrimSuffix(value, "`")); err != nil {
				t.Error(err)
			}
		} else if cell != "none" {
			continue
		}
		same(t, k.in(&documented).Interface(), k.in(&defaults).Interface())
	}
	for name := range rows {
		t.Errorf("%s is documented, and is not a key", name)
	}
}

func TestTheDocumentedExampleLoads(t *testing.T) {
	_, example, _ := strings.Cut(docsPage(t), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	same(t, mustLoad(t, example, nil).Sandbox.Memory, 2*GiB)
}

func TestTheExamplesOfRulesAndSecretsLoad(t *testing.T) {
	for _, name := range []string{"network", "secrets"} {
		page, err := os.ReadFile("../../../docs/" + name + ".md")
		_, example, _ := strings.Cut(string(page), "```yaml\n")
		example, _, _ = strings.Cut(example, "```")
		if c := mustLoad(t, example, nil); err != nil || len(c.Egress.Rules)+len(c.Secrets) < 3 {
			t.Errorf("%s gave %+v, %v", name, c, err)
		}
	}
}
