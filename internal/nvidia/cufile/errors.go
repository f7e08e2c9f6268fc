package cufile

import "fmt"

// The library's own error codes are above this; lower ones are errno values.
const firstCode = 5000

// status is CUfileError_t, two 32-bit codes that come back in one register.
type status uint64

func (s status) check(call string) error {
	if code := int32(s); code != 0 {
		return &Error{Call: call, Code: int(code), CUDA: int(int32(s >> 32))}
	}
	return nil
}

// Error is a failed call.
type Error struct {
	Call string
	Code int // a CUfileOpError
	CUDA int // the driver's code, when Code is 5011
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %s (%d)", e.Call, e.meaning(), e.Code) }

func (e *Error) meaning() string {
	switch e.Code {
	case -22:
		return "cufile.json is not valid"
	case 5001:
		return "nvidia-fs is not loaded, and cufile.json forbids compatibility mode"
	case 5007, 5009:
		return "this platform or GPU does not support GPUDirect Storage"
	case 5008, 5018, 5034:
		return "cuFile does not support this file or its file system"
	case 5011:
		return fmt.Sprintf("CUDA error %d", e.CUDA)
	case 5016, 5036:
		return "the GPU memory could not be pinned"
	case 5019, 5020:
		return "the file was opened with flags that cuFile refuses"
	case 5022:
		return "invalid argument"
	case 5027, 5030:
		return "cuFile could not identify the file system; it may be unsupported, or /run/udev may be missing"
	case 5033:
		return "the library could not initialise"
	}
	return "cuFile error; cufile.log has the details"
}
