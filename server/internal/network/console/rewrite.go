package console

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"golang.org/x/net/html"
)

// spaces is white space, to HTML and to a Content-Security-Policy.
const spaces = " \t\n\f\r"

var (
	// rawElements are the elements of a head that hold text, and voidElements
	// those that hold nothing.
	rawElements  = []string{"script", "style", "title", "noscript", "noframes"}
	voidElements = []string{"meta", "link", "base", "basefont", "bgsound"}
)

// phase is how far a rewriter has come.
type phase int

const (
	// seeking passes the doctype, comments and <html>, to the tag's place.
	seeking phase = iota
	// holding keeps back the start of a head that may yet declare its charset.
	// Nothing in a head is drawn, and it ends within charsetReach bytes.
	holding
	// scanning passes the rest of the head, and amends its policies.
	scanning
	// copying passes the body as it comes.
	copying
)

// rewriter is a page with a tag added as the first thing in its head. What it
// yields does not depend on how the page was cut into reads.
type rewriter struct {
	in     *bufio.Reader
	feed   *feeder
	tokens *html.Tokenizer
	tag    string
	amend  func(policy string) string

	phase        phase
	charsetKnown bool
	inRaw        bool // Inside one of rawElements.
	offset       int  // How much of the page has been passed or held.
	grown        int  // What amended policies have added to that.
	held         []byte
	out          bytes.Buffer
}

func newRewriter(in *bufio.Reader, charsetKnown bool, tag string, amend func(string) string) *rewriter {
	feed := &feeder{in: in, left: maxHead}
	r := &rewriter{in: in, feed: feed, tokens: html.NewTokenizer(feed), tag: tag, amend: amend, charsetKnown: charsetKnown}
	if startsWith(in, utf8BOM) {
		r.charsetKnown = true
		r.take(len(utf8BOM))
	}
	return r
}

func (r *rewriter) Read(p []byte) (int, error) {
	for r.out.Len() == 0 && r.phase != copying {
		r.step()
	}
	if r.out.Len() > 0 {
		return r.out.Read(p)
	}
	return r.in.Read(p)
}

// step deals with one token, or one run of white space.
func (r *rewriter) step() {
	if r.inRaw || len(r.tokens.Buffered()) > 0 {
		r.token()
		return
	}
	// The tokenizer would keep text until the next tag, so it is shown none.
	_, _ = r.in.Peek(1)
	ready, _ := r.in.Peek(r.in.Buffered())
	if blank := len(ready) - len(bytes.TrimLeft(ready, spaces)); blank > 0 {
		r.take(blank)
	} else if r.atMarkup() {
		r.token()
	} else {
		r.finish(nil)
	}
}

func (r *rewriter) atMarkup() bool {
	if !startsWith(r.in, "<") {
		return false
	}
	head, _ := r.in.Peek(2)
	return len(head) == 2 && (strings.IndexByte("!/?", head[1]) >= 0 || 'a' <= head[1]|0x20 && head[1]|0x20 <= 'z')
}

func (r *rewriter) token() {
	kind := r.tokens.Next()
	raw := bytes.Clone(r.tokens.Raw()) // Token changes it in place.
	token := r.tokens.Token()
	opens := kind == html.StartTagToken || kind == html.SelfClosingTagToken
	switch {
	case r.feed.err != nil:
		if r.phase == seeking && (!errors.Is(r.feed.err, io.EOF) || kind == html.DoctypeToken) {
			// A doctype may be yet to come or to end, and must not follow the tag.
			r.phase = scanning
		}
		r.finish(raw)
	case r.inRaw:
		r.inRaw = kind != html.EndTagToken
		r.pass(raw)
	case kind == html.CommentToken, kind == html.DoctypeToken, opens && token.Data == "html",
		kind == html.TextToken && len(bytes.Trim(raw, spaces)) == 0,
		// A browser still puts a <meta> in the head after its end tag.
		kind == html.EndTagToken && token.Data == "head" && r.phase != seeking:
		r.pass(raw)
	case opens && token.Data == "head":
		r.pass(raw)
		r.place()
	case opens && token.Data == "meta":
		r.place()
		r.meta(token, raw)
	case opens && (slices.Contains(voidElements, token.Data) || slices.Contains(rawElements, token.Data)):
		r.place()
		r.inRaw = slices.Contains(rawElements, token.Data)
		r.pass(raw)
	default:
		r.finish(raw)
	}
}

func (r *rewriter) meta(token html.Token, raw []byte) {
	attrs := map[string]string{}
	for _, attr := range slices.Backward(token.Attr) {
		attrs[attr.Key] = attr.Val
	}
	if charset := charsetOf(attrs); charset != "" && r.phase == holding {
		if r.offset+r.grown+len(r.tag)+len(raw) > charsetReach {
			// Say it again, ahead of the tag. The script takes this away too.
			r.out.WriteString(`<meta charset="` + html.EscapeString(charset) + `">`)
			r.tag = strings.Replace(r.tag, ">", " data-meta>", 1)
		}
		r.release()
	}
	if strings.EqualFold(attrs["http-equiv"], policyHeader) {
		if amended := r.amend(attrs["content"]); amended != attrs["content"] {
			token.Attr[slices.IndexFunc(token.Attr, func(a html.Attribute) bool { return a.Key == "content" })].Val = amended
			longer := []byte(token.String())
			r.grown += len(longer) - len(raw)
			r.offset -= len(longer) - len(raw)
			raw = longer
		}
	}
	r.pass(raw)
}

// take passes n buffered bytes that the tokenizer has no need to see.
func (r *rewriter) take(n int) {
	data, _ := r.in.Peek(n)
	r.pass(data)
	_, _ = r.in.Discard(n)
}

func (r *rewriter) pass(data []byte) {
	r.offset += len(data)
	if r.phase != holding {
		r.out.Write(data)
	} else if r.held = append(r.held, data...); r.offset >= charsetReach {
		r.release()
	}
}

// place makes this the tag's place, unless it has one.
func (r *rewriter) place() {
	if r.phase == seeking {
		r.phase = holding
		if r.charsetKnown {
			r.release()
		}
	}
}

// release writes the tag, and what was held behind it.
func (r *rewriter) release() {
	if r.phase == holding {
		r.out.WriteString(r.tag)
		r.out.Write(r.held)
		r.phase, r.held = scanning, nil
	}
}

// finish ends the parsing at raw, which is not part of the head.
func (r *rewriter) finish(raw []byte) {
	r.place()
	r.release()
	r.out.Write(raw)
	r.out.Write(r.tokens.Buffered())
	r.phase, r.tokens = copying, nil
}
