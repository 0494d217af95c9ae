package server

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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

// docPages returns the path of every Markdown page under docs.
func docPages(t *testing.T) (pages []string) {
	t.Helper()
	err := filepath.WalkDir("../docs", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			pages = append(pages, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

var (
	markdownLink    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor     = regexp.MustCompile(`[^\w -]`)
)

// anchors returns the fragment that GitHub gives to each heading of a page.
func anchors(page string) (fragments []string) {
	for _, heading := range markdownHeading.FindAllStringSubmatch(page, -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), "")
		fragments = append(fragments, strings.ReplaceAll(words, " ", "-"))
	}
	return fragments
}

func TestLinksBetweenTheDocsLeadSomewhere(t *testing.T) {
	for _, page := range append(docPages(t), "../README.md", "../SECURITY.md", "../CHANGELOG.md") {
		for _, link := range markdownLink.FindAllStringSubmatch(read(t, page), -1) {
			target, fragment := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if fragment != "" && !slices.Contains(anchors(read(t, target)), fragment) {
				t.Errorf("%s: %s has no heading %q", page, target, fragment)
			}
		}
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	index := read(t, "../docs/README.md")
	for _, page := range docPages(t) {
		if name := strings.TrimPrefix(page, "../docs/"); name != "README.md" && !strings.Contains(index, "]("+name+")") {
			t.Errorf("docs/README.md does not link to %s", name)
		}
	}
}

// Messages, comments, scripts and packages name pages by their path in the repository.
func TestPagesThatTheCodeNamesExist(t *testing.T) {
	pagePath := regexp.MustCompile(`\bdocs/[\w/-]+\.md`)
	for _, dir := range []string{"cmd", "internal", "../bench", "../deploy"} {
		err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			isSource := slices.Contains([]string{".go", ".sh", ".mk", ".service", ".yaml"}, filepath.Ext(path))
			if err != nil || !isSource || strings.HasSuffix(path, "_test.go") {
				return err
			}
			for _, page := range pagePath.FindAllString(read(t, path), -1) {
				if _, err := os.Stat("../" + page); err != nil {
					t.Errorf("%s names %s, which does not exist", path, page)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
