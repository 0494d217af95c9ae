package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/system"

	"github.com/carrel-dev/carrel/server/internal/sandbox/docker/spec"
)

// admitCreate takes the few choices that the server has out of the body,
// builds the spec from them, and refuses a body that is anything else.
func (p *Proxy) admitCreate(c *call, body []byte) error {
	got, err := parseJSON(body)
	if err != nil {
		return err
	}
	// This decoding is lax, but mustEqual checks all that comes of it.
	var chosen struct {
		Labels     map[string]string
		HostConfig struct{ Memory int64 }
	}
	if json.Unmarshal(body, &chosen) != nil {
		return refuse("the body must be an object with text in Labels and a whole number in HostConfig.Memory")
	}
	c.params = spec.ParamsOf(chosen.Labels, chosen.HostConfig.Memory)
	want, err := p.policy.Build(c.params)
	if err != nil {
		return refuse("%v", err)
	}
	if c.params.Guest != p.guest {
		return refuse("the server and the socket proxy hold different guests: run the same version of carrel for both")
	}
	if err := mustEqual(got, want); err != nil {
		return err
	}
	return p.folders.checkWorkspace(c.params)
}

func (p *Proxy) create(ctx context.Context, w http.ResponseWriter, c *call) error {
	body, err := p.policy.Build(c.params)
	if err != nil {
		return err
	}
	if err := p.checkTarget(ctx, c.params); err != nil {
		return err
	}
	var info system.Info
	if err := p.engine.get(ctx, "/info", &info); err != nil {
		return err
	}
	host, err := p.policy.CheckHost(info)
	if err != nil {
		return refuse("%v", err)
	}
	host.Fit(body)
	if body.Image, err = p.pinImage(ctx); err != nil {
		return err
	}
	body.Labels[ownerLabel] = p.installation
	c.body = body
	// Names are unique, so no two containers share a link folder.
	c.query.Set("name", fmt.Sprintf("carrel-%.8s-%s", p.installation, c.params.ID))

	created, err := p.createCounted(ctx, c, body, host)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(created)
	return nil
}

// pinImage returns the id of the allowed image, since its tag could move
// between this check and the create.
func (p *Proxy) pinImage(ctx context.Context) (string, error) {
	var image struct {
		ID     string
		Config struct{ Volumes map[string]struct{} }
	}
	err := p.engine.get(ctx, "/images/"+p.policy.Image+"/json", &image)
	switch {
	case statusOf(err) == http.StatusNotFound:
		return "", fail(http.StatusNotFound, `the Docker engine has no image %s: build the default one with "carrel image build", or pull yours with "docker pull"`, p.policy.Image)
	case err != nil:
		return "", err
	case len(image.Config.Volumes) > 0:
		return "", refuse("the image %s declares a VOLUME, which would be writable disk outside the project: use an image without one", p.policy.Image)
	}
	return image.ID, nil
}

func (p *Proxy) createCounted(ctx context.Context, c *call, body container.CreateRequest, host spec.Host) (created container.CreateResponse, err error) {
	p.census.Lock()
	defer p.census.Unlock()
	if p.purging[c.params.ProjectID] {
		return created, errPurging
	}
	others, err := p.existing(ctx)
	if err != nil {
		return created, err
	}
	family := c.params.Role.Family()
	alike := len(slices.DeleteFunc(slices.Clone(others), func(other spec.Params) bool { return other.Role.Family() != family }))
	if most, own := map[spec.Role]int{spec.Helper: spec.MaxHelpers, spec.Worker: spec.MaxWorkers, spec.Sidecar: spec.MaxSidecars}[family]; own && alike >= most {
		return created, refuse("the cap of %d %ss is reached: try again in a minute", most, family)
	} else if !own && alike >= p.maxContainers {
		return created, refuse("the cap of %d containers is reached: stop a session, or raise proxy.max_containers", p.maxContainers)
	}
	// A client that hangs up must not free the lock while the engine works.
	ctx = context.WithoutCancel(ctx)
	defer func() {
		if err != nil {
			p.sweepLinks(ctx)
		}
	}()
	if err := p.folders.checkProject(c.params, others); err != nil {
		return created, err
	}
	if err := p.folders.makeSources(c.params, body.HostConfig.Mounts, host); err != nil {
		return created, err
	}
	if body.Labels[stampLabel], err = p.stamp(c.params, body.Image); err != nil {
		return created, err
	}
	p.allow(ctx, c)
	if err := p.engine.ask(ctx, c.request(), &created); err != nil {
		return created, err
	}
	if i := slices.IndexFunc(created.Warnings, weakens); i >= 0 {
		return created, errors.Join(
			refuse(`the Docker engine would not apply the whole spec: %s (see "carrel doctor")`, created.Warnings[i]),
			p.engine.ask(ctx, request{method: http.MethodDelete, path: "/containers/" + created.ID, query: url.Values{"force": {"1"}}}, nil),
		)
	}
	return created, nil
}

// weakens is true of every warning but two known to be harmless. The engine
// drops a limit that it cannot apply, and says so only in a warning.
func weakens(warning string) bool {
	return !strings.HasPrefix(warning, "The requested image's platform") && !strings.HasPrefix(warning, "IPv4 forwarding is disabled")
}

// start checks the mounts again, since this is when the engine resolves them.
func (p *Proxy) start(ctx context.Context, w http.ResponseWriter, c *call) error {
	body, err := p.policy.Build(c.params)
	if err != nil {
		return refuse("the container no longer fits the settings: %v", err)
	}
	if err := p.checkTarget(ctx, c.params); err != nil {
		return err
	}
	others, err := p.existing(ctx)
	if err != nil {
		return err
	}
	if err := p.folders.checkProject(c.params, others); err != nil {
		return err
	}
	for _, m := range body.HostConfig.Mounts {
		if err := p.folders.checkSource(m); err != nil {
			return err
		}
	}
	return p.forward(ctx, w, c)
}

func (p *Proxy) remove(ctx context.Context, w http.ResponseWriter, c *call) error {
	ctx = context.WithoutCancel(ctx)
	p.allow(ctx, c)
	if err := p.engine.ask(ctx, c.request(), nil); err != nil {
		return err
	}
	p.census.Lock()
	defer p.census.Unlock()
	p.sweepLinks(ctx)
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// sweepLinks removes the link folders that have no container, whoever removed
// it. The caller holds census.
func (p *Proxy) sweepLinks(ctx context.Context) {
	keep, err := p.existing(ctx)
	if err == nil {
		err = p.folders.removeLinksExcept(keep)
	}
	if err != nil {
		p.log.WarnContext(ctx, "could not remove unused link folders", "error", err)
	}
}
