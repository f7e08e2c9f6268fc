package output

import (
	"slices"

	"github.com/gpufeed/gpufeed/internal/gds"
)

// logReason ties a message to its cause. Messages that are not listed explain nothing: many ERROR
// lines are harmless.
type logReason struct {
	message   string
	cause     gds.Cause
	ofFile    bool // it concerns the file being registered, not the whole process
	direction gds.Direction
}

var logReasons = []logReason{
	{message: "running in compatible mode", cause: gds.NoDriver},
	{message: "forcing cufile into compatible mode", cause: gds.ForcedCompat},
	{message: "nvidia-fs.ko driver not loaded", cause: gds.CompatRefused},
	{message: "invalid json config", cause: gds.BrokenConfig},
	{message: "missing cuda symbols", cause: gds.NoCUDA},
	{message: "errornum: 801", cause: gds.P2PDMARefused},
	{message: "nvidia-fs MAP ioctl failed", cause: gds.CannotPin},
	{message: "Inc-bar-usage failed", cause: gds.NoBAR1},
	{message: "no bar1 memory", cause: gds.NoBAR1},
	{message: "bar1 memory not available", cause: gds.NoBAR1},
	{message: "posix read for small read", cause: gds.SmallIO, direction: gds.Read},
	{message: "posix write for small write", cause: gds.SmallIO, direction: gds.Write},
	{message: "posix write for unaligned writes", cause: gds.UnalignedWrites, direction: gds.Write},
	{message: "Writes disabled by config", cause: gds.WritesOff, direction: gds.Write},
	{message: "host_mem: true", cause: gds.HostBuffer},
	{message: "is_host_mem =  1", cause: gds.HostBuffer},
	{message: "IOCTL failed io-type", cause: gds.IOFailed},
	{message: "cufile_posix_read failed", cause: gds.IOFailed, direction: gds.Read},
	{message: "cufile_posix_write failed", cause: gds.IOFailed, direction: gds.Write},

	{message: "udev property not found: ID_FS_USAGE", cause: gds.NoUdev, ofFile: true},
	{message: "NVMe Driver not registered", cause: gds.NVMeUnpatched, ofFile: true},
	{message: "mount option not found in mount table", cause: gds.Ext4Journal, ofFile: true},
	{message: "EXT4 journal options not found", cause: gds.Ext4Journal, ofFile: true},
	{message: "RAID level not supported", cause: gds.RAIDLevel, ofFile: true},
	{message: "Unsupported block device", cause: gds.BlockDevice, ofFile: true},
	{message: "error creating udev_device for block device", cause: gds.FileSystem, ofFile: true},
	{message: "detected compat-only file system", cause: gds.FileSystem, ofFile: true},
	{message: "fd opened with unsupported flags", cause: gds.OpenFlags, ofFile: true},
	{message: "cuFile disabled by config", cause: gds.Denylisted, ofFile: true},
	{message: "cuFileHandleRegister GDS not supported", cause: gds.FileFallback, ofFile: true},
	{message: "cuFileHandleRegister error:", cause: gds.RegisterFailed, ofFile: true},
}

// explain notes the cause that a line gives, if it gives one.
func (p *processState) explain(t *threadState, e entry) bool {
	i := slices.IndexFunc(logReasons, func(r logReason) bool { return e.has(r.message) })
	if i < 0 || logReasons[i].cause == gds.P2PDMARefused && p.p2pdmaOff {
		return false
	}
	known := logReasons[i]
	r := Reason{Finding: known.cause.Found(gds.Blocker, e.message), Direction: known.direction}
	if known.ofFile {
		t.reasons = addReason(t.reasons, r)
	} else {
		p.Reasons = addReason(p.Reasons, r)
	}
	return true
}

func addReason(list []Reason, r Reason) []Reason {
	same := func(s Reason) bool { return s.Code == r.Code && s.Device == r.Device && s.Direction == r.Direction }
	if slices.ContainsFunc(list, same) {
		return list
	}
	return append(list, r)
}
