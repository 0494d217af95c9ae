// Package carrel embeds the files of a production deployment, so that an
// installed carrel can write them without a checkout.
package carrel

import "embed"

// Compose is the Compose file. Variables fill in all that differs between hosts.
//
//go:embed docker-compose.prod.yml
var Compose []byte

// Traefik holds the templates of Traefik's settings.
//
//go:embed deploy/traefik/*.tmpl
var Traefik embed.FS
