package server

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEveryPromiseNamesATestThatExists(t *testing.T) {
	sources := map[string]string{}
	for mark, dir := range map[string]string{"": "../security-tests", "†": "."} {
		err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, "_test.go") {
				sources[mark] += read(t, path)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	named := regexp.MustCompile("`(Test\\w+)`(†?)").FindAllStringSubmatch(read(t, "../SECURITY.md"), -1)
	if len(named) == 0 {
		t.Fatal("SECURITY.md names no test")
	}
	for _, match := range named {
		if !strings.Contains(sources[match[2]], "func "+match[1]+"(") {
			t.Errorf("%s is not where SECURITY.md says", match[0])
		}
	}
}

func TestLinksBetweenTheDocsLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range append(pages, "../README.md", "../SECURITY.md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(?:#([^)]+))?\)`).FindAllStringSubmatch(read(t, page), -1) {
			target := filepath.Join(filepath.Dir(page), link[1])
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if heading := "# " + strings.ReplaceAll(link[2], "-", " ") + "\n"; link[2] != "" && !strings.Contains(strings.ToLower(read(t, target)), heading) {
				t.Errorf("%s: %s has no heading %q", page, link[1], link[2])
			}
		}
	}
}
