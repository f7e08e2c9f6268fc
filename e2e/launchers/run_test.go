//go:build acceptance

package launchers_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

var trainer = testkit.Repo("e2e", "launchers", "testdata", "train.py")

// dataWithASlowHost makes a dataset for the trainer, which one host sees through a mount with slow opens.
func dataWithASlowHost(t *testing.T, host string) (data, mount string) {
	files := map[string]string{}
	for i := range 16 {
		files[fmt.Sprint("any/", i)] = strings.Repeat("x", 9000)
	}
	data = testkit.Tree(t, files)
	var faults slowfs.Faults
	faults.Delay[slowfs.Open] = 40 * time.Millisecond
	mount = slowfs.Temp(t, filepath.Join(data, "any"), faults).Dir
	testkit.Must(t, os.Symlink(mount, filepath.Join(data, host)))
	return data, mount
}
