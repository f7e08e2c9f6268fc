package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// value is a flag with its own parser and printer.
type value[T comparable] struct {
	into   *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (v value[T]) Type() string { return v.kind }

func (v value[T]) String() string {
	var zero T
	if *v.into == zero {
		return "" // so that the help shows no default
	}
	return v.format(*v.into)
}

func (v value[T]) Set(s string) (err error) {
	*v.into, err = v.parse(s)
	return err
}

// The flags below take their default from the variable.

func sizeFlag(cmd *cobra.Command, into *int64, name, usage string) {
	format := func(n int64) string {
		if n%1000 == 0 {
			return units.Bytes(n)
		}
		return units.BinaryBytes(n)
	}
	cmd.Flags().Var(value[int64]{into, "size", units.ParseBytes, format}, name, usage)
}

func durationFlag(cmd *cobra.Command, into *time.Duration, name, usage string) {
	cmd.Flags().Var(value[time.Duration]{into, "duration", units.ParseDuration, time.Duration.String}, name, usage)
}

func ratioFlag(cmd *cobra.Command, into *float64, name, usage string) {
	cmd.Flags().Var(value[float64]{into, "share", units.ParseRatio, units.Percent}, name, usage)
}

func choiceFlag[T ~string](cmd *cobra.Command, into *T, name, usage string, choices ...T) {
	words := make([]string, len(choices))
	for i, c := range choices {
		words[i] = string(c)
	}
	parse := func(s string) (T, error) {
		if s = strings.ToLower(strings.TrimSpace(s)); slices.Contains(words, s) {
			return T(s), nil
		}
		return "", fmt.Errorf("choose %s", text.List("or", words...))
	}
	cmd.Flags().Var(value[T]{into, "name", parse, func(v T) string { return string(v) }}, name, usage+": "+text.List("or", words...))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

// arguments accepts from least to most arguments (most < 0: any number), and names what is wanted otherwise.
func arguments(least, most int, wanted string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return usageError("%s takes %s, but got %s", cmd.Name(), wanted, units.Plural(len(args), "argument"))
		}
		return nil
	}
}
