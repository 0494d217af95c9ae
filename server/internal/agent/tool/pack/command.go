package pack

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
)

// maxCommand bounds the size of a command's arguments and standard input, as Command.String shows them.
const maxCommand = 128 << 10

// Command is the part of a call that depends on its input.
type Command struct {
	Argv  []string
	Stdin string
}

// Command fills a tool's templates with an input that ReadInput returned.
func (p *Pack) Command(t *Tool, input map[string]any) (Command, error) {
	known := values{}.add(fromSettings, p.Settings)
	for name, value := range input {
		known[fromInput+"."+name] = asText(value)
	}
	c := Command{Argv: []string{p.Programs[t.Binary].Path}}
	for _, group := range t.Args {
		if set, given := input[group.If]; group.If != "" && (!given || set == false) {
			continue
		}
		args, err := t.fillGroup(group, input, known)
		if err != nil {
			return Command{}, err
		}
		c.Argv = append(c.Argv, args...)
	}
	c.Stdin, _ = known.fill(t.Stdin)
	if len(c.String()) > maxCommand {
		return Command{}, fmt.Errorf("the command is over the limit of %d KiB", maxCommand>>10)
	}
	return c, nil
}

// fillGroup returns a group's arguments, or none if the group uses an input that was not given.
func (t *Tool) fillGroup(group Args, input map[string]any, known values) (args []string, err error) {
	for _, template := range group.Args {
		expansions := []values{known}
		for _, name := range t.arrayInputs(template) {
			items, _ := input[name].([]any)
			expansions = nil
			for _, item := range items {
				expansions = append(expansions, maps.Clone(known).add(fromInput, map[string]string{name: asText(item)}))
			}
		}
		// An empty array drops the whole group. An option without its value would consume the next argument.
		if len(expansions) == 0 {
			return nil, nil
		}
		lead, hasInput := beforeInput(template)
		for _, expansion := range expansions {
			arg, complete := expansion.fill(template)
			fixed, _ := expansion.fill(lead)
			switch {
			case !complete:
				return nil, nil
			case strings.ContainsRune(arg, 0):
				return nil, errors.New("an argument cannot hold a NUL")
			case hasInput && strings.HasPrefix(arg, "-") && !strings.Contains(fixed, "="):
				return nil, fmt.Errorf("%.64q starts with a dash, and an input can never become an option", arg)
			}
			args = append(args, arg)
		}
	}
	return args, nil
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// String formats a command so that different commands never look alike. Anything but plain ASCII is quoted and escaped.
func (c Command) String() string {
	words := make([]string, len(c.Argv))
	for i, arg := range c.Argv {
		words[i] = arg
		if !plainWord.MatchString(arg) {
			words[i] = strconv.QuoteToASCII(arg)
		}
	}
	var text strings.Builder
	text.WriteString(strings.Join(words, " "))
	if c.Stdin == "" {
		return text.String()
	}
	for line := range strings.SplitSeq(c.Stdin, "\n") {
		quoted := strconv.QuoteToASCII(line)
		text.WriteString("\n< " + strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`))
	}
	return text.String()
}

// Environment holds a call's environment variables and the files in its home folder. Both may contain credentials.
type Environment struct {
	Env   []string
	Files map[string]string
	// Secrets are the credentials, in every encoding that Env and Files use.
	Secrets []string
}

// Environment fills the pack's variables and files. It leaves out those that need a credential which is not given.
func (p *Pack) Environment(credentials map[string]string) Environment {
	known, s := values{}.add(fromSettings, p.Settings), Environment{Files: map[string]string{}}
	for name, value := range credentials {
		s.Secrets = append(s.Secrets, value)
		if user, _ := known.fill(p.Credentials[name].Basic); user != "" {
			value = base64.StdEncoding.EncodeToString([]byte(user + ":" + value))
			s.Secrets = append(s.Secrets, value)
		}
		known[fromCredentials+"."+name] = value
	}
	for _, name := range sortedKeys(p.Env) {
		if value, complete := known.fill(p.Env[name]); complete {
			s.Env = append(s.Env, name+"="+value)
		}
	}
	for name, template := range p.Files {
		if content, complete := known.fill(template); complete {
			s.Files[name] = content
		}
	}
	return s
}
