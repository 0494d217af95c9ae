// Compare measures Carrel beside its peers, as docs/performance.md describes.
// "make bench" gives it the engine, the binary and the peers.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/carrel-dev/carrel/bench/report"
)

var (
	quick  = flag.Bool("quick", false, "take fewer and shorter rounds, with fewer sessions")
	picked = flag.String("rows", "", "measure only these, with commas between: "+rowNames())
	asJSON = flag.Bool("json", false, "print JSON, with every sample")
	page   = flag.String("page", "", "rewrite the table and chart of this Markdown `file`")
	from   = flag.String("from", "", "measure nothing, and take the run from this JSON `file`")
	serve  = flag.String("serve", "", "be the app that is previewed, at this `address`")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	switch {
	case *serve != "":
		return http.ListenAndServe(*serve, http.HandlerFunc(servePayload))
	case flag.NArg() > 0:
		return fmt.Errorf("%q is not a flag: see --help", flag.Arg(0))
	case *page != "" && *picked != "":
		return errors.New("--page needs every row, so leave out --rows")
	}
	figures, err := loadOrMeasure()
	if err != nil {
		return err
	}
	if *asJSON {
		out := json.NewEncoder(os.Stdout)
		out.SetIndent("", "  ")
		err = out.Encode(figures)
	} else {
		_, err = fmt.Print(figures.Text())
	}
	if *page != "" {
		err = errors.Join(err, rewrite(*page, figures))
	}
	if len(figures.Failures) > 0 {
		err = errors.Join(err, errors.New("not every row was measured"))
	}
	return err
}

// rewrite updates a page. It refuses a run that lacks a row, as a saved run may.
func rewrite(page string, figures report.Run) error {
	for _, r := range rows {
		if !slices.ContainsFunc(figures.Results, func(result report.Result) bool { return result.Row == r.name }) {
			return fmt.Errorf("%s is left as it was, because the run lacks the row %s", page, r.name)
		}
	}
	return figures.Rewrite(page)
}

func loadOrMeasure() (figures report.Run, err error) {
	if *from != "" {
		saved, err := os.ReadFile(*from)
		if err == nil {
			err = json.Unmarshal(saved, &figures)
		}
		return figures, err
	}
	chosen, err := pickRows(*picked)
	if err != nil {
		return figures, err
	}
	if os.Getenv("CARREL_BIN") == "" || os.Getenv("BENCH_PEERS") == "" {
		return figures, errors.New(`CARREL_BIN or BENCH_PEERS is not set: run this with "make bench"`)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	return measure(ctx, chosen)
}
