// Package yamlfile decodes the YAML files that people write: settings, packs and the policy. It tolerates what
// editors do to a file, and reports each mistake with its line.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Error is a mistake at a line of a file.
type Error struct {
	File    string
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message) }

// Errorf returns an *Error.
func Errorf(file string, line int, format string, args ...any) error {
	return &Error{File: file, Line: line, Message: fmt.Sprintf(format, args...)}
}

// Parse returns the root of the file's only document, or nil if the file is empty.
func Parse(file string, content []byte) (*yaml.Node, error) {
	text := PlainText(content)
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
			return nil, Errorf(file, i+1, "this line is not UTF-8 text: save the file as UTF-8, with no control characters")
		}
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explainSyntax(file, err, lines)
		case len(document.Content) == 0 || isEmpty(document.Content[0]):
		case root != nil:
			return nil, Errorf(file, document.Line, `a second YAML document starts here: remove the "---" line`)
		default:
			root = document.Content[0]
		}
	}
}

// The YAML library gives the line only in its error's text, and leaves it out
// for line 1.
var syntaxError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

var bareWildcard = regexp.MustCompile(`^[^#"']*[-:\[,]\s*\*(\.|@|\*|/|\]|$)`)

func explainSyntax(file string, err error, lines []string) error {
	for i, line := range lines {
		if rest := strings.TrimLeft(line, " "); strings.HasPrefix(rest, "\t") {
			return Errorf(file, i+1, "YAML does not allow a tab here: indent with spaces")
		}
	}
	for i, line := range lines {
		if bareWildcard.MatchString(line) {
			return Errorf(file, i+1, `to YAML a star starts an alias: put the value in quotes, like "*.example.com"`)
		}
	}
	match := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1])
	return Errorf(file, max(line, 1),
		"not valid YAML (%.120s): from this line on, check the indentation, the quotes and the space after each colon", match[2])
}

// resolve follows an alias.
func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// hasCustomTag reports whether a value starts with "!", which YAML takes for a tag and drops from the value.
func hasCustomTag(node *yaml.Node) bool { return !strings.HasPrefix(node.ShortTag(), "!!") }

// isEmpty reports whether a key was given no value.
func isEmpty(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }
