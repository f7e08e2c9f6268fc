package trace

import (
	"slices"
	"testing"
)

func TestOperands(t *testing.T) {
	got, err := parseOperands("-4@80(%rbx) 8@%rdx 1@%al -4@%r13d 1@%sil -8@-16(%rbp,%rax,8) 8@(%rax) -4@$-1")
	want := []operand{
		{size: 4, signed: true, base: "rbx", value: 80, inMemory: true, scale: 1},
		{size: 8, base: "rdx", scale: 1},
		{size: 1, base: "rax", scale: 1},
		{size: 4, signed: true, base: "r13", scale: 1},
		{size: 1, base: "rsi", scale: 1},
		{size: 8, signed: true, base: "rbp", index: "rax", scale: 8, value: -16, inMemory: true},
		{size: 8, base: "rax", inMemory: true, scale: 1},
		{size: 4, signed: true, value: -1, scale: 1},
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	// A wrong guess would count garbage, so what is not understood is refused.
	for _, word := range []string{"8@counter(%rip)", "8@%xmm0", "1@%ah", "3@%rax", "8@[x0, 8]", "8@8(%rax,%zz)"} {
		if _, err := parseOperands(word); err == nil {
			t.Errorf("%s was accepted", word)
		}
	}
}

func FuzzNotes(f *testing.F) {
	f.Add([]byte("\x08\x00\x00\x00\x24\x00\x00\x00\x03\x00\x00\x00stapsdt\x00addressesaddressesaddresp\x00n\x008@%rax\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, n := range parseNotes(data) {
			operands, _ := parseOperands(n.arguments)
			for _, o := range operands {
				if _, known := x86Registers[o.base]; o.base != "" && !known {
					t.Errorf("register %q", o.base)
				}
			}
		}
	})
}
