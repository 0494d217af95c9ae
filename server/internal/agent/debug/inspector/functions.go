package inspector

import (
	"context"
	"regexp"
	"strings"
	"unicode/utf16"

	"github.com/carrel-dev/carrel/server/internal/agent/debug/driver"
	"github.com/carrel-dev/carrel/server/internal/agent/debug/sourcemap"
	"github.com/carrel-dev/carrel/server/internal/link"
	"github.com/carrel-dev/carrel/server/internal/link/guestclient"
)

// Extensions lists the extensions of the files that Node.js runs, or that are compiled for it.
var Extensions = []string{".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"}

// declaration matches up to a position inside the function NAME, whether that is declared, assigned or a method.
const declaration = `\bfunction\s*\*?\s*NAME\s*(<.*>)?\(` +
	`|(^|[^\w$])NAME\s*(:[^=]+=|[=:])\s*(async\s*)?(function\b[^(]*\(|(<.*>)?\([^()]*\)\s*(:[^=]+)?=>|[\w$]+\s*=>)` +
	`|^\s*((static|async|get|set|public|private|protected|override)\s+)*\*?NAME\s*(<.*>)?\([^()]*\)\s*(:[^{;]+)?\{`

const maxDeclarations = 50

// declarations searches the project for a function, because the inspector can break only on a function that exists already.
func declarations(ctx context.Context, s driver.Sandbox, function string) (positions []filePosition, err error) {
	name := function[strings.LastIndex(function, ".")+1:]
	search := link.SearchFiles{
		Query: strings.ReplaceAll(declaration, "NAME", regexp.QuoteMeta(name)), Regexp: true, CaseSensitive: true,
		Include: "*" + strings.Join(Extensions, ",*"),
	}
	found, err := guestclient.Call(ctx, s.Guest(), search, driver.Timeout)
	if err != nil {
		return nil, err
	}
	for _, m := range found.Matches {
		if !strings.Contains("/"+m.Path, "/node_modules/") && len(positions) < maxDeclarations {
			column := m.Column + len(utf16.Encode([]rune(m.Text)))
			position := sourcemap.Position{Line: int32(m.Line - 1), Column: int32(column)}
			positions = append(positions, filePosition{driver.Workspace + "/" + m.Path, position})
		}
	}
	if len(positions) == 0 {
		return nil, driver.Errorf("no file of the project declares a function %s", name)
	}
	return positions, nil
}
