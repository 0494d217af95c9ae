package preview

import "net/http"

// OwnPath starts the paths on a preview's origin that are Carrel's. They never
// reach the app.
const OwnPath = "/__carrel/"

// Target is the preview that an admitted request is for.
type Target struct {
	// Session is the id that the server made.
	Session string
	Port    int
	// Origin is the preview's own, and IDE that of the page that frames it.
	Origin, IDE string
}

// Instrument adds Carrel's script to an app's pages, and answers that script.
type Instrument interface {
	// ServeOwn answers a request under OwnPath, or reports false if the path
	// is not one of its own. The request's context ends with the access.
	ServeOwn(w http.ResponseWriter, r *http.Request, t Target) bool
	// Prepare adjusts a request on its way to the app.
	Prepare(out *http.Request, t Target)
	// Rewrite adjusts the app's reply, before the proxy adds its own headers.
	// It is also given the proxy's page for a port where nothing listens.
	Rewrite(resp *http.Response, t Target) error
}
