// Package cluster starts a real kube-apiserver and etcd on loopback.
package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// Cluster is a running control plane. It has no controllers, so nothing
// collects garbage or runs pods.
type Cluster struct {
	*envtest.Environment
}

// Start returns a running Cluster, which the caller must Stop. Its Config has
// no client-side rate limit. It streams lists, unless one of the API server's
// feature gates, such as "WatchList=false", says otherwise.
func Start(featureGates ...string) (*Cluster, error) {
	assets, err := Tool("envtest")
	if err != nil {
		return nil, err
	}
	etcd, err := Tool("etcd")
	if err != nil {
		return nil, err
	}
	env := &envtest.Environment{
		ControlPlane:             envtest.ControlPlane{Etcd: &envtest.Etcd{Path: etcd}},
		BinaryAssetsDirectory:    assets,
		UseExistingCluster:       new(false), // whatever USE_EXISTING_CLUSTER says
		ControlPlaneStartTimeout: 2 * time.Minute,
		ControlPlaneStopTimeout:  2 * time.Minute,
	}
	// envtest would make new certificates for a server that is stopped and started.
	certs, err := os.MkdirTemp("", "ctrlsync-certs-")
	if err != nil {
		return nil, err
	}
	env.ControlPlane.GetAPIServer().CertDir = certs
	env.ControlPlane.GetAPIServer().Configure().
		Set("bind-address", "127.0.0.1").
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none").
		// Without it, an open watch holds up a shutdown for a minute.
		Set("shutdown-watch-termination-grace-period", "1s")
	if len(featureGates) > 0 {
		env.ControlPlane.GetAPIServer().Configure().Set("feature-gates", strings.Join(featureGates, ","))
	}
	if _, err := env.Start(); err != nil {
		return nil, fmt.Errorf("start kube-apiserver from %s, with %s: %w", assets, etcd, errors.Join(err, os.RemoveAll(certs)))
	}
	env.Config.QPS = -1
	return &Cluster{env}, nil
}

// Stop ends the processes and removes their files.
func (c *Cluster) Stop() error {
	return errors.Join(c.Environment.Stop(), os.RemoveAll(c.ControlPlane.GetAPIServer().CertDir))
}

// User returns the configuration of a new user, who has no permissions.
func (c *Cluster) User(name string) (*rest.Config, error) {
	user, err := c.AddUser(envtest.User{Name: name}, &rest.Config{QPS: -1})
	if err != nil {
		return nil, fmt.Errorf("add user %s: %w", name, err)
	}
	return user.Config(), nil
}

// Root returns the top folder of the repository.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..", "..")
}

// Tool returns the path that .ci/tool gives for name, installing it if needed.
func Tool(name string) (string, error) {
	cmd := exec.Command(filepath.Join(Root(), ".ci", "tool"), name)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("find %s: %w", name, err)
	}
	return strings.TrimSpace(string(out)), nil
}
