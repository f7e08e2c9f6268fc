package dl

import "github.com/ebitengine/purego"

func open(name string) (uintptr, error) {
	return purego.Dlopen(name, purego.RTLD_LAZY|purego.RTLD_LOCAL)
}

func register(fn any, address uintptr) { purego.RegisterFunc(fn, address) }

// Symbol returns the address of a function, for callers that cannot afford Bind's reflection.
func (l *Library) Symbol(name string) (uintptr, error) { return purego.Dlsym(l.handle, name) }
