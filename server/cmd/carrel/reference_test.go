package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/testenv/refpage"
)

// help is what "carrel COMMAND --help" prints, taken apart.
type help struct {
	path        []string // the words after "carrel"
	description string
	// sections holds the text under each heading, such as "Usage" or "Flags".
	sections map[string]string
}

var (
	helpHeading = regexp.MustCompile(`(?m)^(Usage|Aliases|Examples|Available Commands|Flags|Global Flags):\n`)
	commandLine = regexp.MustCompile(`(?m)^  (\S+) +(.+)$`)
	flagLine    = regexp.MustCompile(`(?m)^ +((?:-\w, )?--[\w-]+(?: \S+)?) {2,}(.+)$`)
)

// readHelp runs the command line in this process, so it sees every command that a user does.
func readHelp(t *testing.T, path []string) help {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "help"))
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	args, stdout := os.Args, os.Stdout
	os.Args, os.Stdout = slices.Concat([]string{"carrel"}, path, []string{"--help"}), output
	status := run()
	os.Args, os.Stdout = args, stdout
	text, err := os.ReadFile(output.Name())
	if status != 0 || err != nil {
		t.Fatalf("the help of %q ended with status %d: %v", path, status, err)
	}

	parts := helpHeading.Split(string(text), -1)
	h := help{path: path, description: strings.TrimSpace(parts[0]), sections: map[string]string{}}
	for i, heading := range helpHeading.FindAllStringSubmatch(string(text), -1) {
		h.sections[heading[1]] = parts[i+1]
	}
	return h
}

// subcommands returns the name and summary of each subcommand, except for Cobra's own "help".
func (h help) subcommands() (commands [][2]string) {
	for _, line := range commandLine.FindAllStringSubmatch(h.sections["Available Commands"], -1) {
		if line[1] != "help" {
			commands = append(commands, [2]string{line[1], line[2]})
		}
	}
	return commands
}

// flagTable lists the command's own flags. Inherited flags are listed once, with the command that declares them.
func (h help) flagTable() string {
	var rows string
	for _, line := range flagLine.FindAllStringSubmatch(h.sections["Flags"], -1) {
		if !strings.HasSuffix(line[1], "--help") {
			rows += refpage.Row("`"+line[1]+"`", escapeMarkdown(refpage.Sentence(line[2])))
		}
	}
	if rows == "" {
		return ""
	}
	column := "Flag"
	if len(h.subcommands()) > 0 && len(h.path) > 0 {
		column = "Flag, also of the subcommands"
	}
	return refpage.Header(column, "Meaning") + rows + "\n"
}

var escapeMarkdown = strings.NewReplacer("*", `\*`, "<", `\<`).Replace

// markdown describes the command and all of its subcommands.
func (h help) markdown(t *testing.T) string {
	var page strings.Builder
	fmt.Fprintf(&page, "%s carrel %s\n\n", strings.Repeat("#", 2+len(h.path)), strings.Join(h.path, " "))
	if h.path[0] == "completion" {
		return page.String() + "`carrel completion SHELL` prints the completion script for bash, zsh or fish.\n\n"
	}
	if len(h.subcommands()) == 0 {
		fmt.Fprintf(&page, "```\n%s\n```\n\n", strings.TrimSuffix(strings.TrimSpace(h.sections["Usage"]), " [flags]"))
	}
	for paragraph := range strings.SplitSeq(h.description, "\n\n") {
		if strings.HasPrefix(paragraph, " ") || strings.Contains(paragraph, "\n ") {
			fmt.Fprintf(&page, "```\n%s\n```\n\n", paragraph) // Indented text keeps its layout.
		} else {
			page.WriteString(escapeMarkdown(strings.Replace(refpage.Sentence(paragraph)+"\n\n", ":.\n", ":\n", 1)))
		}
	}
	if aliases := strings.TrimSpace(h.sections["Aliases"]); aliases != "" {
		fmt.Fprintf(&page, "Names: %s.\n\n", aliases)
	}
	page.WriteString(h.flagTable())
	if examples := strings.TrimSpace(h.sections["Examples"]); examples != "" {
		fmt.Fprintf(&page, "```sh\n%s\n```\n\n", strings.ReplaceAll(examples, "\n  ", "\n"))
	}
	for _, command := range h.subcommands() {
		page.WriteString(readHelp(t, append(slices.Clone(h.path), command[0])).markdown(t))
	}
	return page.String()
}

func TestTheReferenceOfCommandsIsCurrent(t *testing.T) {
	root := readHelp(t, nil)
	if len(root.subcommands()) == 0 {
		t.Fatal("the help lists no commands under \"Available Commands\"")
	}
	index, details := refpage.Header("Command", "Purpose"), ""
	for _, command := range root.subcommands() {
		name, summary := command[0], command[1]
		index += refpage.Row(fmt.Sprintf("[`%s`](#carrel-%s)", name, name), escapeMarkdown(summary))
		details += readHelp(t, []string{name}).markdown(t)
	}
	refpage.Check(t, "../../../docs/reference/commands.md", index+"\n## Global flags\n\n"+root.flagTable()+"## Each command\n\n"+details)
}
