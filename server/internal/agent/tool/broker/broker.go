// Package broker finds or mints the credentials of one call. It lives in the server's
// process, and has no socket.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/carrel-dev/carrel/server/internal/config"
	"github.com/carrel-dev/carrel/server/internal/network/secret"
	"github.com/carrel-dev/carrel/server/protocol"
)

// Broker keeps no credential between calls.
type Broker struct {
	Configured []config.Credential
	// Stored returns a user's own secret.
	Stored func(user, name string) (string, error)
	// Command prepares one of the operator's programs.
	Command func(ctx context.Context, argv ...string) *exec.Cmd
	Client  *http.Client
}

// Need is a credential that a call needs.
type Need struct{ Name, Pack, Tool, User, Project string }

// source returns the first of the operator's that fits, or nil for the user's stored secret.
func (b Broker) source(n Need) *config.Credential {
	for _, c := range b.Configured {
		if c.Name == n.Name && cmp.Or(c.Pack, n.Pack) == n.Pack && cmp.Or(c.User, n.User) == n.User {
			return &c
		}
	}
	return nil
}

// ID names a credential and its source, for a receipt.
func (b Broker) ID(n Need) string {
	switch c := b.source(n); {
	case c == nil:
		return "stored:" + n.Name
	case c.File != "":
		return "file:" + n.Name
	case c.TokenURL != "":
		return "oauth2:" + n.Name
	}
	return "command:" + n.Name
}

// Resolve returns the credential. Its error holds nothing of it, nor of what its source said.
func (b Broker) Resolve(ctx context.Context, n Need) (value string, err error) {
	switch c := b.source(n); {
	case c == nil:
		value, err = b.Stored(n.User, n.Name)
	case c.File != "":
		value, err = readFile(c.File)
	case c.TokenURL != "":
		value, err = b.exchange(ctx, c)
	default:
		value, err = secret.FromCommand(func(ctx context.Context) *exec.Cmd {
			cmd := b.Command(ctx, c.Command...)
			cmd.Env = append(cmd.Env, "CARREL_TOOL="+n.Tool, "CARREL_USER="+n.User, "CARREL_PROJECT="+n.Project)
			return cmd
		}).Value(time.Now)
	}
	if err != nil {
		return "", fmt.Errorf("the credential %s is not to be had: %w", n.Name, err)
	}
	return value, nil
}

func readFile(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	return secret.FromFile(path).Value(time.Now)
}

// exchange uses the client credentials grant or, with a subject token, that of RFC 8693.
func (b Broker) exchange(ctx context.Context, c *config.Credential) (string, error) {
	clientSecret, secretErr := readFile(c.ClientSecretFile)
	subject, subjectErr := readFile(c.SubjectTokenFile)
	if err := errors.Join(secretErr, subjectErr); err != nil {
		return "", err
	}
	params := url.Values{}
	if c.Audience != "" {
		params.Set("audience", c.Audience)
	}
	if subject != "" {
		params.Set("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange")
		params.Set("subject_token", subject)
		params.Set("subject_token_type", "urn:ietf:params:oauth:token-type:jwt")
	}
	request := clientcredentials.Config{ClientID: c.ClientID, ClientSecret: clientSecret, TokenURL: c.TokenURL, Scopes: c.Scopes, EndpointParams: params}
	token, err := request.Token(context.WithValue(ctx, oauth2.HTTPClient, b.Client))
	if refusal, answered := errors.AsType[*oauth2.RetrieveError](err); answered {
		return "", fmt.Errorf("its token_url answered %d %s", refusal.Response.StatusCode, knownCode(refusal.ErrorCode))
	} else if failure, unreached := errors.AsType[*url.Error](err); unreached {
		return "", fmt.Errorf("its token_url could not be reached: %s", protocol.Clip(failure.Err.Error(), 200))
	} else if err != nil {
		return "", errors.New("its token_url gave no access token")
	}
	return secret.CleanValue(token.AccessToken)
}

// knownCode passes on no free text, which could echo a secret.
func knownCode(code string) string {
	switch code {
	case "invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type", "invalid_scope", "invalid_target":
		return code
	}
	return "with no known error"
}
