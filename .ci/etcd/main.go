// Command etcd is etcd itself, for the tests on a real API server. The API
// server streams lists only from a recent etcd, which conda-forge does not have
// and "go install" cannot build, because its go.mod has replace directives.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() { etcdmain.Main(os.Args) }
