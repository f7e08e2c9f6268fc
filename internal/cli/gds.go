package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/gds"
)

func gdsCommands() []*cobra.Command {
	return []*cobra.Command{doctorCommand(), proveCommand(), probeWorkerCommand()}
}

// requiredDirections reads the ending of a --require value: "-read", "-write" or neither.
func requiredDirections(require string) []gds.Direction {
	if _, direction, one := strings.Cut(require, "-"); one {
		return []gds.Direction{gds.Direction(direction)}
	}
	return gds.Directions()
}
