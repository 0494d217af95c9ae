package proxy

import (
	"net/http"
	"reflect"
	"testing"

	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
	"github.com/carrel-dev/carrel/server/internal/sandbox/role"
)

func (r *fixture) sidecar(n int, target string) spec.Params {
	params := r.params(n)
	params.Role, params.ID, params.Target = role.Sidecar, "sidecar000000000", target
	return params
}

func TestNoSidecarIsAdmittedUnlessItIsEnabled(t *testing.T) {
	r := newFixture(t)
	sandbox := r.mustCreate(r.params(1))
	r.options.Policy.Sidecar = true // The proxy has its own copy.
	r.refuses("POST /containers/create", encode(r.spec(r.sidecar(1, sandbox))), "debug.sidecar")
}

func TestASidecarHasOneShapeAndJoinsOnlyItsProjectsSandbox(t *testing.T) {
	r := unstarted(t)
	r.options.Policy.Sidecar = true
	r.start()
	worker := r.params(1)
	worker.Role, worker.ID = role.Worker, "worker0000000000"
	sandbox := r.mustCreate(r.params(1))
	for _, target := range []string{r.mustCreate(worker), r.mustCreate(r.params(2))} {
		r.want(r.create(r.sidecar(1, target)), http.StatusForbidden, "only a sandbox of its own project")
	}
	body := r.spec(r.sidecar(1, sandbox))
	good := encode(body)
	mutate(reflect.ValueOf(&body).Elem(), func() {
		if changed := encode(body); changed != good {
			r.refuses("POST /containers/create", changed, "")
		}
	})
	sidecar := r.mustCreate(r.sidecar(1, sandbox))
	r.want(r.do("DELETE /containers/"+sandbox, ""), http.StatusNoContent, "")
	r.want(r.do("POST /containers/"+sidecar+"/start", ""), http.StatusNotFound, "")
}
