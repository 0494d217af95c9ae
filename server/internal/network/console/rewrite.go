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

// spaces are the white space characters of both HTML and a Content-Security-Policy.
const spaces = " \t\n\f\r"

var (
	// rawElements are the elements of a head that hold text, and voidElements
	// those that hold nothing.
	rawElements  = []string{"script", "style", "title", "noscript", "noframes"}
	voidElements = []string{"meta", "link", "base", "basefont", "bgsound"}
)

// phase is the state of a rewriter.
type phase int

const (
	// phaseSeek copies the doctype, comments and <html>, up to the place where the tag belongs.
	phaseSeek phase = iota
	// phaseHold buffers the start of a head that may still declare its charset. The delay is invisible, because
	// nothing in a head is drawn, and the phase ends within charsetScanLimit bytes.
	phaseHold
	// phaseScan copies the rest of the head, and amends its policies.
	phaseScan
	// phaseCopy copies the body unchanged.
	phaseCopy
)

// rewriter reads a page, and adds a tag as the first element of its head. Its output does not depend on how the
// input was split into reads.
type rewriter struct {
	in     *bufio.Reader
	feed   *tagFeeder
	tokens *html.Tokenizer
	tag    string
	amend  func(policy string) string

	phase        phase
	charsetKnown bool
	inRaw        bool // Inside one of rawElements.
	offset       int  // The number of input bytes that have been written or held.
	grown        int  // The number of bytes that amended policies have added.
	held         []byte
	out          bytes.Buffer
}

func newRewriter(in *bufio.Reader, charsetKnown bool, tag string, amend func(string) string) *rewriter {
	feed := &tagFeeder{in: in, left: maxHead}
	r := &rewriter{in: in, feed: feed, tokens: html.NewTokenizer(feed), tag: tag, amend: amend, charsetKnown: charsetKnown}
	if startsWith(in, utf8BOM) {
		r.charsetKnown = true
		r.emitBuffered(len(utf8BOM))
	}
	return r
}

func (r *rewriter) Read(p []byte) (int, error) {
	for r.out.Len() == 0 && r.phase != phaseCopy {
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
	// The tokenizer would buffer text until the next tag, so text bypasses it.
	_, _ = r.in.Peek(1)
	ready, _ := r.in.Peek(r.in.Buffered())
	if blank := len(ready) - len(bytes.TrimLeft(ready, spaces)); blank > 0 {
		r.emitBuffered(blank)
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
		if r.phase == phaseSeek && (!errors.Is(r.feed.err, io.EOF) || kind == html.DoctypeToken) {
			// A doctype may still follow or be unfinished, and the tag must not come before it. So the tag is left
			// out.
			r.phase = phaseScan
		}
		r.finish(raw)
	case r.inRaw:
		r.inRaw = kind != html.EndTagToken
		r.emit(raw)
	case kind == html.CommentToken, kind == html.DoctypeToken, opens && token.Data == "html",
		kind == html.TextToken && len(bytes.Trim(raw, spaces)) == 0,
		// A browser still puts a <meta> in the head after its end tag.
		kind == html.EndTagToken && token.Data == "head" && r.phase != phaseSeek:
		r.emit(raw)
	case opens && token.Data == "head":
		r.emit(raw)
		r.markInsertionPoint()
	case opens && token.Data == "meta":
		r.markInsertionPoint()
		r.meta(token, raw)
	case opens && (slices.Contains(voidElements, token.Data) || slices.Contains(rawElements, token.Data)):
		r.markInsertionPoint()
		r.inRaw = slices.Contains(rawElements, token.Data)
		r.emit(raw)
	default:
		r.finish(raw)
	}
}

func (r *rewriter) meta(token html.Token, raw []byte) {
	attrs := map[string]string{}
	for _, attr := range slices.Backward(token.Attr) {
		attrs[attr.Key] = attr.Val
	}
	if charset := charsetOf(attrs); charset != "" && r.phase == phaseHold {
		if r.offset+r.grown+len(r.tag)+len(raw) > charsetScanLimit {
			// The tag would push the declaration past the limit, so repeat it before the tag. The script removes
			// the copy.
			r.out.WriteString(`<meta charset="` + html.EscapeString(charset) + `">`)
			r.tag = strings.Replace(r.tag, ">", " data-meta>", 1)
		}
		r.writeTag()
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
	r.emit(raw)
}

// emitBuffered emits n buffered bytes without passing them through the tokenizer.
func (r *rewriter) emitBuffered(n int) {
	data, _ := r.in.Peek(n)
	r.emit(data)
	_, _ = r.in.Discard(n)
}

func (r *rewriter) emit(data []byte) {
	r.offset += len(data)
	if r.phase != phaseHold {
		r.out.Write(data)
		return
	}
	r.held = append(r.held, data...)
	if r.offset >= charsetScanLimit {
		r.writeTag()
	}
}

// markInsertionPoint chooses the current position for the tag, unless a position has been chosen.
func (r *rewriter) markInsertionPoint() {
	if r.phase == phaseSeek {
		r.phase = phaseHold
		if r.charsetKnown {
			r.writeTag()
		}
	}
}

// writeTag writes the tag, followed by the bytes that were held.
func (r *rewriter) writeTag() {
	if r.phase == phaseHold {
		r.out.WriteString(r.tag)
		r.out.Write(r.held)
		r.phase, r.held = phaseScan, nil
	}
}

// finish ends the parsing at raw, which is not part of the head.
func (r *rewriter) finish(raw []byte) {
	r.markInsertionPoint()
	r.writeTag()
	r.out.Write(raw)
	r.out.Write(r.tokens.Buffered())
	r.phase, r.tokens = phaseCopy, nil
}
