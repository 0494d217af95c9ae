package report

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func sample() Run {
	return Run{Date: "2026-01-02", Machine: "2 cores", Versions: []string{"Carrel dev"}, Results: []Result{
		Compared("Start & echo", "ms", NewSeries("Carrel", 3, 1, 2), NewSeries("ttyd", 20), Target{AtMost: 0.1}),
		Compared("Output", "MB/s", NewSeries("Carrel", 1234.5), NewSeries("ttyd", 1000), Target{AtLeast: 1.5}),
		Compared("Output", "MB/s", NewSeries("Carrel", 1), NewSeries("PTY", 3), Target{}),
		Absolute("Guest", "MiB", NewSeries("Carrel", 12.01), Target{AtMost: 12}),
	}}
}

func TestQuantilesInterpolate(t *testing.T) {
	for q, want := range map[float64]float64{0: 10, 0.25: 17.5, 0.5: 25, 1: 40} {
		if got := Quantile([]float64{40, 10, 30, 20}, q); got != want {
			t.Errorf("quantile %v: got %v, want %v", q, got, want)
		}
	}
}

func TestTheTableJudgesEachTargetAfterATripThroughJSON(t *testing.T) {
	var run Run
	saved, _ := json.Marshal(sample())
	if err := json.Unmarshal(saved, &run); err != nil {
		t.Fatal(err)
	}
	want := `| Start & echo | 2 ms (1.5–2.5) | ttyd | 20 ms | 0.1× | ≤ 0.1× | met |
| Output | 1234 MB/s | ttyd | 1000 MB/s | 1.23× | ≥ 1.5× | missed |
| Output | 1 MB/s | PTY | 3 MB/s | 0.333× |  |  |
| Guest | 12 MiB |  |  |  | ≤ 12 MiB | missed |
`
	if got := run.Markdown(); !strings.Contains(got, want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestTheChartIsXMLWithBarsToScale(t *testing.T) {
	var chart struct {
		Bars []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(sample().Chart()), &chart); err != nil {
		t.Fatal(err)
	}
	if bars := chart.Bars[1:]; len(bars) != 4 || bars[0].Width != "44" || bars[1].Width != "440" {
		t.Errorf("got %v", bars)
	}
}

func TestRewriteChangesOnlyTheTable(t *testing.T) {
	const marked = "above\n" + tableStart + "old\n" + tableEnd + "below\n"
	for name, test := range map[string]struct {
		run        Run
		page, want string
	}{
		"a whole run":  {sample(), marked, strings.Replace(marked, "old", "\n"+sample().Markdown(), 1)},
		"no marks":     {sample(), "prose\n", "prose\n"},
		"a failed row": {Run{Failures: []string{"echo"}}, marked, marked},
	} {
		dir := t.TempDir()
		page := filepath.Join(dir, "page.md")
		if err := os.WriteFile(page, []byte(test.page), 0o644); err != nil {
			t.Fatal(err)
		}
		err := test.run.Rewrite(page)
		got, _ := os.ReadFile(page)
		_, noChart := os.Stat(filepath.Join(dir, "page.svg"))
		if refused := test.page == test.want; string(got) != test.want || (err != nil) != refused || (noChart != nil) != refused {
			t.Errorf("%s: got %q, %v and %v", name, got, err, noChart)
		}
	}
}
