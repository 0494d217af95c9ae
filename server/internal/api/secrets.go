package api

import (
	"slices"

	"github.com/carrel-dev/carrel/server/internal/audit"
	"github.com/carrel-dev/carrel/server/protocol"
)

func (s *Server) secretRoutes() []route {
	return []route{
		{"GET /api/secrets", user, func(c *call) (any, error) { return s.secretsOf(c), nil }},
		{"POST /api/secrets", user, s.setSecret},
		{"DELETE /api/secrets/{id}", user, s.removeSecret},
	}
}

// secretsOf lists the caller's secrets. It leaves out the operator's bindings for other users' projects.
func (s *Server) secretsOf(c *call) []protocol.Secret {
	secrets := s.Vault.List(c.user)
	for i := range secrets {
		secrets[i].Bindings = slices.DeleteFunc(secrets[i].Bindings, func(b protocol.Binding) bool {
			_, isUsers := s.projectID(c, b.Project)
			return !isUsers
		})
	}
	return slices.DeleteFunc(secrets, func(secret protocol.Secret) bool { return secret.UpdatedAt == nil && len(secret.Bindings) == 0 })
}

func (s *Server) setSecret(c *call) (any, error) {
	body, err := bodyOf[protocol.NewSecret](c)
	if err != nil {
		return nil, err
	}
	for i, b := range body.Bindings {
		if b.Project == "" {
			continue
		}
		p, err := s.Projects.Find(c.user, b.Project)
		if err != nil {
			return nil, err
		}
		body.Bindings[i].Project = p.ID
	}
	if err := s.Vault.Set(c.r.Context(), c.user, body); err != nil {
		return nil, err
	}
	s.recordSecretAction(c, "secret.set", body.Name)
	for _, secret := range s.secretsOf(c) {
		if secret.Name == body.Name {
			return secret, nil
		}
	}
	return nil, nil // Another request has removed the secret already.
}

func (s *Server) removeSecret(c *call) (any, error) {
	err := s.Vault.Remove(c.r.Context(), c.user, c.r.PathValue("id"))
	if err == nil {
		s.recordSecretAction(c, "secret.remove", c.r.PathValue("id"))
	}
	return nil, err
}

func (s *Server) recordSecretAction(c *call, action, name string) {
	receipt := c.receipt(action, audit.Allow, "the user asked")
	receipt.Detail["secret"] = name
	s.Receipts.TryRecord(receipt)
}
