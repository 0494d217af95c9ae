package api

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/testenv"
	"github.com/carrel-dev/carrel/server/protocol"
)

func TestANamedDownloadTellsHowItEnded(t *testing.T) {
	f := newFixture(t)
	p := f.fileUser()
	token := bearer(p.apiToken)
	outcomeRoute := "GET /api/sessions/" + p.session.ID + "/downloads/"
	ended := func(name, problem string) {
		t.Helper()
		var got protocol.Download
		testenv.Check(t, json.Unmarshal([]byte(f.want(http.StatusOK, outcomeRoute+name, "", token).body), &got))
		if !got.Ended || !strings.Contains(got.Problem, problem) || problem == "" && got.Problem != "" {
			t.Errorf("%s: got %+v, want the problem %q", name, got, problem)
		}
	}
	testenv.Check(t, os.WriteFile(p.onDisk("a"), []byte("a"), 0o644))
	f.want(http.StatusOK, p.route("GET", "file", "a")+"&download=whole", "", token)
	ended("whole", "")
	f.want(http.StatusNotFound, p.route("GET", "file", "b")+"&download=missing", "", token)
	ended("missing", "does not exist")
	f.want(http.StatusBadRequest, p.route("GET", "file", "a")+"&download=a/b", "", token)

	// The zip is well under way when it comes to what it cannot hold.
	noise := make([]byte, 1<<20)
	_, _ = rand.Read(noise)
	nested := strings.Repeat("d/", protocol.MaxNesting-1)
	testenv.Check(t, os.MkdirAll(p.onDisk(nested+"d/d/d"), 0o755))
	testenv.Check(t, os.WriteFile(p.onDisk(nested+"a"), noise, 0o644))
	_, target, _ := strings.Cut(p.route("GET", "archive", ""), " ")
	request := testenv.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, f.url+target+"&download=cut", nil))(t)
	request.Header.Set("Authorization", "Bearer "+p.apiToken)
	response, err := http.DefaultClient.Do(request)
	testenv.Check(t, err)
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err == nil || response.StatusCode != http.StatusOK {
		t.Errorf("got status %d and %v, want a broken connection", response.StatusCode, err)
	}
	ended("cut", "nested")

	for i := range maxTracked {
		f.want(http.StatusOK, p.route("GET", "file", "a")+fmt.Sprint("&download=", i), "", token)
	}
	ended("0", "")
	f.want(http.StatusNotFound, outcomeRoute+"cut", "", token)
}
