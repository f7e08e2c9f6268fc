// Command gpufeed finds why GPUs wait on data, proves the cause and fixes it.
package main

import (
	"os"

	"github.com/gpufeed/gpufeed/internal/cli"
)

func main() {
	cli.Main(os.Args[1:], os.Stdout, os.Stderr).Repeat()
}
