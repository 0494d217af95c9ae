package store

import (
	"context"
	"time"
)

// Project is a folder that belongs to a user.
type Project struct {
	ID, User, Name, Path string
	CreatedAt            time.Time
}

func scanProject(r row) (p Project, err error) {
	err = r.Scan(&p.ID, &p.User, &p.Name, &p.Path, millis{&p.CreatedAt})
	return p, err
}

// Projects returns every user's projects, oldest first.
func (s *Store) Projects(ctx context.Context) ([]Project, error) {
	return all(ctx, s, scanProject, "SELECT id, user, name, path, created_at FROM projects ORDER BY rowid")
}

// AddProject stores a new project.
func (s *Store) AddProject(ctx context.Context, p Project) error {
	return s.exec(ctx, "INSERT INTO projects (id, user, name, path, created_at) VALUES (?, ?, ?, ?, ?)",
		p.ID, p.User, p.Name, p.Path, p.CreatedAt.UnixMilli())
}

// RemoveProject forgets a project. It fails if the project has sessions.
func (s *Store) RemoveProject(ctx context.Context, id string) error {
	return s.exec(ctx, "DELETE FROM projects WHERE id = ?", id)
}
