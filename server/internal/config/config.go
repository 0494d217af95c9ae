// Package config reads Carrel's settings from one YAML file and the
// environment.
package config

import (
	"path/filepath"
	"time"
)

// Size is a number of bytes, written like "512MiB" or "2g".
type Size int64

// MiB is one mebibyte.
const MiB Size = 1 << 20

// Config is every setting. The server and the socket proxy read the same file.
type Config struct {
	// Version is the version of the file's format.
	Version int `yaml:"version"`
	// Listen is the server's host:port.
	Listen string `yaml:"listen"`
	// PublicURL is where browsers reach the server through a reverse proxy.
	PublicURL string `yaml:"public_url"`
	// DataDir is absolute, and the same path on the host and in each service.
	DataDir string `yaml:"data_dir"`
	// JWTSecretFile holds the signing secret, unless JWT_SECRET is set.
	JWTSecretFile string `yaml:"jwt_secret_file"`
	// TrustedProxies are the addresses whose word on a client is believed.
	TrustedProxies Names `yaml:"trusted_proxies"`

	Log         Log         `yaml:"log"`
	Proxy       Proxy       `yaml:"proxy"`
	Projects    Projects    `yaml:"projects"`
	Sandbox     Sandbox     `yaml:"sandbox"`
	Sessions    Sessions    `yaml:"sessions"`
	Preview     Preview     `yaml:"preview"`
	Egress      Egress      `yaml:"egress"`
	Secrets     []Secret    `yaml:"secrets"`
	Login       Login       `yaml:"login"`
	Disk        Disk        `yaml:"disk"`
	Metrics     Metrics     `yaml:"metrics"`
	Alerts      Alerts      `yaml:"alerts"`
	Receipts    Receipts    `yaml:"receipts"`
	MCP         MCP         `yaml:"mcp"`
	Checkpoints Checkpoints `yaml:"checkpoints"`
	Tools       Tools       `yaml:"tools"`
	Debug       Debug       `yaml:"debug"`

	// File is the absolute path that the settings came from, if any.
	File string `yaml:"-"`
}

// Log says what is logged and how.
type Log struct {
	Level  string `yaml:"level"`  // debug, info, warn or error
	Format string `yaml:"format"` // text or json
}

// Proxy is the socket proxy's side of the engine.
type Proxy struct {
	// DockerHost is the engine's unix:// address. When empty it is found as
	// the docker command finds it.
	DockerHost string `yaml:"docker_host"`
	// ServerUID is the uid of the server, the only one that the proxy serves.
	ServerUID int `yaml:"server_uid"`
	// MaxContainers caps the containers that exist at once.
	MaxContainers int `yaml:"max_containers"`
}

// Projects says which folders may be projects, beside those that Carrel makes.
type Projects struct {
	Folders []string `yaml:"folders"`
}

// Sandbox is the operator's part of the hardened spec.
type Sandbox struct {
	Image string `yaml:"image"`
	UID   int    `yaml:"uid"`
	GID   int    `yaml:"gid"`
	// Memory is a new session's limit, and MaxMemory the most it can ask for.
	Memory    Size    `yaml:"memory"`
	MaxMemory Size    `yaml:"max_memory"`
	CPUs      float64 `yaml:"cpus"`
	CPUShares int64   `yaml:"cpu_shares"`
	PIDs      int64   `yaml:"pids"`
	DiskIO    DiskIO  `yaml:"disk_io"`
	// Runtime is an OCI runtime that the engine knows, such as runsc.
	Runtime         string `yaml:"runtime"`
	AppArmorProfile string `yaml:"apparmor_profile"`
	SELinuxType     string `yaml:"selinux_type"`
	Home            string `yaml:"home"` // persistent or ephemeral
	Link            string `yaml:"link"` // auto, socket or exec
}

// DiskIO limits the bytes a second that a sandbox moves on one block device.
type DiskIO struct {
	Device string `yaml:"device"`
	Read   Size   `yaml:"read"`
	Write  Size   `yaml:"write"`
}

// Sessions bounds how many sessions run, and for how long. A timeout of zero
// is off.
type Sessions struct {
	MaxRunning        int           `yaml:"max_running"`
	Spares            int           `yaml:"spares"`
	IdleTimeout       time.Duration `yaml:"idle_timeout"`
	IdleWarning       time.Duration `yaml:"idle_warning"`
	UnattendedTimeout time.Duration `yaml:"unattended_timeout"`
}

// Preview says which ports can be previewed, and how.
type Preview struct {
	// Domain has the previews' hosts directly under it. When empty it is the
	// IDE's own host.
	Domain  string `yaml:"domain"`
	MinPort int    `yaml:"min_port"`
	MaxPort int    `yaml:"max_port"`
	// Confine adds a Content-Security-Policy that keeps a page to its session.
	Confine bool `yaml:"confine"`
	// Console adds the script that captures a page's console.
	Console bool `yaml:"console"`
}

// StateDir is the server's private folder: its database, keys and socket.
func (c Config) StateDir() string { return filepath.Join(c.DataDir, "state") }

// Database is where the server keeps its records.
func (c Config) Database() string { return filepath.Join(c.StateDir(), "carrel.db") }

// OperatorSocket is where the server answers the operator's commands.
func (c Config) OperatorSocket() string { return filepath.Join(c.StateDir(), "operator.sock") }

// ProxySocket is where the socket proxy answers the server.
func (c Config) ProxySocket() string { return filepath.Join(c.DataDir, "run", "proxy.sock") }
