package protocol

import "time"

// NewPreview is the body of POST /api/sessions/{id}/previews.
type NewPreview struct {
	// Host is 127.0.0.1 or localhost, the default. Both mean the sandbox's own.
	Host string `json:"host,omitempty" validate:"max=256"`
	Port int    `json:"port"`
	// Path is the page to open, with any query and fragment. It defaults to "/".
	Path string `json:"path,omitempty" validate:"max=8192,printable"`
}

// PreviewLink opens a preview in one browser.
type PreviewLink struct {
	// URL holds a ticket, which works once and until ExpiresAt.
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expiresAt"`
	// Origin is the preview's origin, and IDE is the origin that may frame it.
	Origin string `json:"origin"`
	IDE    string `json:"ide"`
}
