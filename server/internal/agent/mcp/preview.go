package mcp

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/carrel-dev/carrel/server/internal/network/preview"
	"github.com/carrel-dev/carrel/server/protocol"
)

func previewTools() []tool {
	return []tool{
		{
			name: "list_ports", effect: readOnly, register: handler(listPorts),
			description: "List the TCP ports that listen in the sandbox, and say which cannot be previewed.",
		},
		{
			name: "open_preview", effect: additive, register: handler(openPreview),
			description: "Send the user's preview pane to a port and path of the sandbox, and wait for the page to load.",
		},
		{
			name: "reload_preview", effect: additive, register: handler(reloadPreview),
			description: "Reload the page in the user's preview pane, and wait for it to load.",
		},
		{
			name: "read_preview", effect: readOnly, register: handler(readPreview),
			description: "Read the visible text and structure of the page in the user's preview pane, as it is now: " +
				"headings, links, controls and their state.",
		},
	}
}

type portList struct {
	Ports []protocol.Port `json:"ports"`
}

func listPorts(c call, _ struct{}) (portList, error) {
	status, err := c.session.Guest().Usage(c.ctx, guestTimeout)
	if err != nil {
		return portList{}, err
	}
	return portList{c.PreviewRules.Judge(status.Ports)}, nil
}

type previewTarget struct {
	Port int    `json:"port" jsonschema:"a port that listens in the sandbox"`
	Path string `json:"path,omitempty" jsonschema:"such as /settings?tab=2, and never a URL; the default is /"`
}

type previewPage struct {
	Notice     string      `json:"notice"`
	Port       int         `json:"port"`
	NextOffset int         `json:"next_offset,omitempty" jsonschema:"pass this as offset to read on"`
	Untrusted  pageContent `json:"untrusted"`
}

type pageContent struct {
	Path    string   `json:"path"`
	Title   string   `json:"title,omitempty"`
	Status  int      `json:"status,omitempty"`
	Outline []string `json:"outline,omitempty"`
}

// checkPath refuses any path that a browser could resolve to another host, or to one of Carrel's own pages.
func checkPath(target string) error {
	parsed, err := url.Parse(target)
	switch {
	case len(target) > 8192 || !protocol.Printable(target):
		return invalid(`"path" must be at most 8192 bytes, with no control characters`)
	case !strings.HasPrefix(target, "/") || strings.Contains(target, `\`) || err != nil || strings.HasPrefix(target, "//"):
		return invalid(`"path" must start with one slash, like /settings. It cannot be a URL`)
	case strings.HasPrefix(path.Clean(parsed.Path)+"/", preview.OwnPath):
		return invalid(`%s is Carrel's own, and not the app's`, preview.OwnPath)
	}
	return nil
}

func openPreview(c call, t previewTarget) (previewPage, error) {
	t.Path = cmp.Or(t.Path, "/")
	if err := cmp.Or(c.PreviewRules.Check("localhost", t.Port), checkPath(t.Path)); err != nil {
		return previewPage{}, err
	}
	listening, err := listPorts(c, struct{}{})
	if err != nil {
		return previewPage{}, err
	}
	if len(listening.Ports) < protocol.MaxPorts && !slices.Contains(listening.Ports, protocol.Port{Port: t.Port}) {
		return previewPage{}, protocol.Errorf(protocol.CodeNotFound, "nothing is listening on port %d yet: see list_ports", t.Port)
	}
	return c.sendToPane(protocol.PreviewOrder{Action: protocol.PreviewOpen, Port: t.Port, Path: t.Path})
}

func reloadPreview(c call, _ struct{}) (previewPage, error) {
	return c.sendToPane(protocol.PreviewOrder{Action: protocol.PreviewReload})
}

type pageOffset struct {
	Offset int `json:"offset,omitempty" jsonschema:"the next_offset of an earlier result"`
}

func readPreview(c call, at pageOffset) (previewPage, error) {
	if c.Console == nil {
		return previewPage{}, errConsoleOff
	}
	out, err := c.sendToPane(protocol.PreviewOrder{Action: protocol.PreviewRead})
	if err == nil {
		out.Untrusted.Outline, out.NextOffset, err = page(out.Untrusted.Outline, at.Offset, func(line string) int { return len(line) })
	}
	return out, err
}

func (c call) sendToPane(order protocol.PreviewOrder) (previewPage, error) {
	answer, err := c.Panes.request(c.ctx, c.session.ID, order)
	if err != nil {
		return previewPage{}, err
	}
	if answer.Failure == protocol.PreviewEmpty {
		return previewPage{}, protocol.Errorf(protocol.CodeConflict, "the preview pane shows no page: call open_preview first")
	}
	out := previewPage{
		Notice: untrustedNotice, Port: answer.Port, Untrusted: pageContent{Path: answer.Path, Title: answer.Title, Status: answer.Status},
	}
	if answer.Failure == protocol.PreviewSilent {
		out.Notice = "The pane is at this address, but no page answers there: " +
			"it is not HTML, or its server is down, or it has yet to load. " + untrustedNotice
	}
	for line := range strings.Lines(answer.Outline) {
		out.Untrusted.Outline = append(out.Untrusted.Outline, protocol.Clip(strings.TrimSuffix(line, "\n"), pageBytes/4))
	}
	return out, nil
}
