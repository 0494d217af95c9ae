// Package broker finds or mints the credentials of one tool call. It runs in the server's process and listens
// on no socket, so a sandbox cannot reach it.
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

// Broker resolves credentials. It keeps none between calls.
type Broker struct {
	Configured []config.Credential
	// Stored returns a user's own secret.
	Stored func(user, name string) (string, error)
	// Command prepares a program that the operator configured to print a credential.
	Command func(ctx context.Context, argv ...string) *exec.Cmd
	Client  *http.Client
}

// Request names a credential and the call that needs it.
type Request struct{ Name, Pack, Tool, User, Project string }

// source returns the first configured credential that matches, or nil if the user's stored secret is to be used.
func (b Broker) source(req Request) *config.Credential {
	for _, c := range b.Configured {
		if c.Name == req.Name && cmp.Or(c.Pack, req.Pack) == req.Pack && cmp.Or(c.User, req.User) == req.User {
			return &c
		}
	}
	return nil
}

// ID names a credential and its source, for a receipt.
func (b Broker) ID(req Request) string {
	switch c := b.source(req); {
	case c == nil:
		return "stored:" + req.Name
	case c.File != "":
		return "file:" + req.Name
	case c.TokenURL != "":
		return "oauth2:" + req.Name
	}
	return "command:" + req.Name
}

// Resolve returns the credential. Its error never holds the credential or the output of its source.
func (b Broker) Resolve(ctx context.Context, req Request) (value string, err error) {
	switch c := b.source(req); {
	case c == nil:
		value, err = b.Stored(req.User, req.Name)
	case c.File != "":
		value, err = readFile(c.File)
	case c.TokenURL != "":
		value, err = b.exchange(ctx, c)
	default:
		value, err = secret.FromCommand(func(ctx context.Context) *exec.Cmd {
			cmd := b.Command(ctx, c.Command...)
			cmd.Env = append(cmd.Env, "CARREL_TOOL="+req.Tool, "CARREL_USER="+req.User, "CARREL_PROJECT="+req.Project)
			return cmd
		}).Value(time.Now)
	}
	if err != nil {
		return "", fmt.Errorf("the credential %s is not available: %w", req.Name, err)
	}
	return value, nil
}

func readFile(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	return secret.FromFile(path).Value(time.Now)
}

// exchange gets an OAuth 2 token. It uses the client credentials grant, or token exchange (RFC 8693) if there is a subject token.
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
	request := clientcredentials.Config{
		ClientID: c.ClientID, ClientSecret: clientSecret, TokenURL: c.TokenURL, Scopes: c.Scopes, EndpointParams: params,
	}
	token, err := request.Token(context.WithValue(ctx, oauth2.HTTPClient, b.Client))
	if refusal, answered := errors.AsType[*oauth2.RetrieveError](err); answered {
		return "", fmt.Errorf("its token_url answered %d %s", refusal.Response.StatusCode, knownCode(refusal.ErrorCode))
	}
	if failure, unreached := errors.AsType[*url.Error](err); unreached {
		return "", fmt.Errorf("its token_url could not be reached: %s", protocol.Clip(failure.Err.Error(), 200))
	}
	if err != nil {
		return "", errors.New("its token_url gave no access token")
	}
	return secret.CleanValue(token.AccessToken)
}

// knownCode returns only standard error codes, because free text from the provider could echo a secret.
func knownCode(code string) string {
	switch code {
	case "invalid_request", "invalid_client", "invalid_grant", "unauthorized_client",
		"unsupported_grant_type", "invalid_scope", "invalid_target":
		return code
	}
	return "with no known error"
}
