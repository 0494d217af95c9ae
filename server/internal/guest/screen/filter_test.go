package screen

import (
	"strings"
	"testing"
)

var filterCases = []struct{ name, in, out, reply string }{
	{"text", "a\té世\r\n\a\x1b[1;31mb\x1b[m", "a\té世\r\n\a\x1b[1;31mb\x1b[m", ""},
	{"DEL in a title", "\x1b]0;a\x7fb\a", "\x1b]0;ab\a", ""},
	{"DA1", "a\x1b[cb\x1b[0c\x1b[1c", "ab", "\x1b[?1;2c\x1b[?1;2c"},
	{"DA2 and DA3", "\x1b[>c\x1b[=c", "", "\x1b[>0;276;0c"},
	{"DSR", "ab\x1b[5n\x1b[6n\x1b[?6n\x1b[?15n\x1b[?996n", "ab", "\x1b[0n\x1b[1;3R\x1b[?1;3R"},
	{"DECRQM", "\x1b[?2026$p\x1b[?2048$p\x1b[4$p", "", "\x1b[?2026;2$y\x1b[?2048;0$y\x1b[4;2$y"},
	{"DECRQSS", "\x1bP$qr\x1b\\", "", "\x1bP1$r1;24r\x1b\\"},
	{"DECRQSS does not echo", "\x1bP$q\nrm -rf x\n\x1b\\", "", "\x1bP0$r\x1b\\"},
	{"XTVERSION", "\x1b[>q", "", "\x1bP>|xterm.js(6.0.0)\x1b\\"},
	{"size", "\x1b[18t", "", "\x1b[8;24;80t"},
	{"window and title reports", "\x1b[11t\x1b[13t\x1b[14t\x1b[16t\x1b[19t\x1b[20t\x1b[21t\x1b[22;21t", "", ""},
	{"title stack", "\x1b[22;0;0t\x1b[23;2t", "\x1b[22;0;0t\x1b[23;2t", ""},
	{"answerback and DECID", "\x05\x1bZ\u009a\x1b[\x05m", "\x1b[m", ""},
	{"other reports", "\x1b[x\x1b[1$w\x1b[1;1;1;1;1;1*y\x1b[?1;1S\x1b[?4m\x1b['|\x1b[\"v\x1b[&u\x1b[#|", "", ""},
	{"XTGETTCAP and passthrough", "\x1bP+q544e\x1b\\\x1bPtmux;x\x1b\\", "", ""},
	{"kitty queries", "\x1b[?u\x1b_Ga=q,i=1;AAAA\x1b\\\x1b]21;foreground=?\a\x1b]99;p=?;\a", "", ""},
	{"key encodings", "\x1b[>1u\x1b[<u\x1b[>4;2m", "\x1b[>1u\x1b[<u\x1b[>4;2m", ""},
	{"modes that report", "\x1b[?2048h\x1b[?2031;25;2048;1h\x1b[?1:2048h\x1b[?4294969344h", "\x1b[?25;1h\x1b[?1h", ""},
	{"iTerm2 and ConEmu", "\x1b]1337;ReportCellSize\a\x1b]9;7;x\a\x1b]9;4;1;50\a", "\x1b]9;4;1;50\a", ""},
	{"leaving UTF-8", "\x1b%@\x1b G\x1b[?2l", "\x1b%G", ""},
	{"clipboard write", "\x1b]52;c;aGk=\a\x1b]52;;\x1b\\", "\x1b]52;c;aGk=\a\x1b]52;;\x1b\\", ""},
	{"clipboard read", "\x1b]52;c;?\a\x1b]052;;?\x1b\\\u009d52;c;\n?\u009c\x1b]52;c;?;aGk=\a\x1b]52;?\a", "", ""},
	{"default colours", "\x1b]10;?;?\a", "", "\x1b]10;rgb:ffff/ffff/ffff\x1b\\\x1b]11;rgb:0000/0000/0000\x1b\\"},
	{"palette", "\x1b]4;1;?;110;?;255;?;256;?\a", "",
		"\x1b]4;1;rgb:cccc/0000/0000\x1b\\\x1b]4;110;rgb:8787/afaf/d7d7\x1b\\\x1b]4;255;rgb:eeee/eeee/eeee\x1b\\"},
	{"set and ask", "\x1b]4;1;#123456;1;?\a", "\x1b]4;1;rgb:1212/3434/5656\x1b\\", "\x1b]4;1;rgb:1212/3434/5656\x1b\\"},
	{"other colour queries", "\x1b]5;0;?\a\x1b]17;?\a\x1b]50;?\a\x1b]12;red;?\a", "", ""},
	{"C1", "\u009b6n\u009b1m\u009d2;t\u009c\u0085", "\x1b[1m\x1b]2;t\x1b\\\x1bE", "\x1b[1;1R"},
	{"no splice into a sequence", "\x1b\x1b[5n[6n\x1b[\x1b[5n6n", "[6n6n", "\x1b[0n\x1b[0n"},
	{"no splice into a character", "\xc2\x1b[5n\x9b6n", "6n", "\x1b[0n"},
	{"no splice into a cluster", "e\x1b[5n\u0301", "e\x00\u0301", "\x1b[0n"},
	{"no splice into REP", "e\x1b[5n\x1b[3b", "e", "\x1b[0n"},
	{"string ended by a sequence", "\x1b]2;t\x1b[5nx", "\x1b]2;t\x1b\\x", "\x1b[0n"},
	{"control inside a query", "\x1b[6\nn", "\n", "\x1b[2;1R"},
	{"cancelled", "\x1b[6\x18n", "\x18n", ""},
	{"incomplete sequence", "a\x1b[3", "a", ""},
	{"incomplete character", "a\xe4\xb8", "a", ""},
	{"invalid UTF-8", "a\xff\xc0\x9b\xed\xa0\x80\ufffdb", "a\ufffdb", ""},
	{"cut character", "\xf0\x9fa\xe4é", "aé", ""},
	{"huge counts", "a\x1b[2147483647b\x1b[99999999999999999999L", "a\x1b[1000b\x1b[1000L", ""},
	{"ED 1 from the last cell", "\x1b[24;80H\x1b[1J", "\x1b[24;80H\x1b[2J", ""},
	{"endless marks", "a" + strings.Repeat("\u0301", 40), "a" + strings.Repeat("\u0301", maxMarks/2), ""},
}

func TestFilter(t *testing.T) {
	for _, c := range filterCases {
		t.Run(c.name, func(t *testing.T) {
			out, reply := New(80, 24).Feed([]byte(c.in), []byte("<"), []byte(">"))
			if string(out) != "<"+c.out || string(reply) != ">"+c.reply {
				t.Errorf("got %+q and reply %q, want %+q and %q", out[1:], reply[1:], c.out, c.reply)
			}
		})
	}
}

func TestFilteredOutputCausesNoReply(t *testing.T) {
	o := getOracle(t)
	for _, c := range filterCases {
		filtered, _, _ := play(t, script{80, 24, []step{text(c.in)}})
		got := o.run(t, filtered)
		if got.Replies != "" || strings.Contains(strings.Join(got.Clipboard, ""), "?") {
			t.Errorf("%s: xterm.js replied %q, and saw the clipboard commands %q", c.name, got.Replies, got.Clipboard)
		}
	}
}

func TestThemeColors(t *testing.T) {
	s := New(80, 24)
	s.SetColors("#102030", "#fafbfc")
	_, reply := s.Feed([]byte("\x1b]10;?;?;?\a\x1b]11;#000\a\x1b]11;?\a\x1b]111\a\x1b]11;?\a"), nil, nil)
	want := "\x1b]10;rgb:1010/2020/3030\x1b\\\x1b]11;rgb:fafa/fbfb/fcfc\x1b\\\x1b]12;rgb:1010/2020/3030\x1b\\" +
		"\x1b]11;rgb:0000/0000/0000\x1b\\\x1b]11;rgb:fafa/fbfb/fcfc\x1b\\"
	if string(reply) != want {
		t.Errorf("got %q, want %q", reply, want)
	}
}
