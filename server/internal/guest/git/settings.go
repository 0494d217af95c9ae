//go:build linux

package git

import (
	"slices"
	"strings"
)

// harmless lists the settings that everyday use of git writes and that cannot make git run a
// program. It maps each setting to its harmless values, or to nil if every value is harmless.
var harmless = map[string][]string{
	"core.repositoryformatversion": nil, "core.filemode": nil, "core.logallrefupdates": nil, "core.ignorecase": nil,
	"core.precomposeunicode": nil, "core.symlinks": nil, "core.autocrlf": nil, "core.bare": {"false"},
	"user.name": nil, "user.email": nil, "pull.rebase": {"true", "false"},
	"branch.merge": nil, "branch.vscode-merge-base": nil,
	// Any other remote could be the path of a repository that has hooks.
	"branch.remote": {"origin", "upstream", "."},
}

// riskySettings returns a git config without its comments and harmless settings. It returns
// the whole config if that has syntax which could disguise one line as another.
func riskySettings(config string) string {
	const space = " \t\r\n"
	var risky strings.Builder
	var header, section string
	for line := range strings.Lines(strings.TrimPrefix(config, "\uFEFF")) {
		line = strings.Trim(line, space)
		key, value, _ := strings.Cut(line, "=")
		values, listed := harmless[strings.ToLower(section+"."+strings.Trim(key, space))]
		switch {
		case strings.HasSuffix(line, `\`):
			return config
		case line == "" || line[0] == '#' || line[0] == ';':
		case line[0] == '[':
			if strings.Index(line, "]") != len(line)-1 {
				return config
			}
			header = line
			section, _, _ = strings.Cut(line[1:len(line)-1], " ")
		case !listed || values != nil && !slices.Contains(values, strings.Trim(value, space)):
			risky.WriteString(header + "\n" + line + "\n")
		}
	}
	return risky.String()
}
