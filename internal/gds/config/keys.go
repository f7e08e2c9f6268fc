package config

import (
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
)

// The JSON type that a key takes. libcufile will not start on any other.
const (
	aSwitch = "true or false"
	aNumber = "a number"
	aString = "a string"
	aList   = "a list"
	aTable  = "an object"
	unsure  = ""
)

// key is a setting that libcufile reads, from release since and before release until.
type key struct {
	name, takes  string
	since, until gds.Version
}

// newestKnown is the last release whose keys are all listed here.
const newestKnown gds.Version = "1.17"

var keys = slices.Concat(
	group("logging.", aString, "", "dir level"),
	group("profile.", aNumber, "", "cufile_stats"),
	[]key{{name: "profile.nvtx", takes: aSwitch, until: "1.16"}},
	group("execution.", aNumber, "", "max_io_threads max_io_queue_depth min_io_threshold_size_kb max_request_parallelism"),
	group("execution.", aSwitch, "", "parallel_io"),
	group("properties.", aSwitch, "", `allow_compat_mode force_compat_mode gds_rdma_write_support force_odirect_mode
		prefer_iouring allow_system_memory use_poll_mode rdma_dynamic_routing`),
	group("properties.", aSwitch, "1.12", "use_pci_p2pdma"),
	group("properties.", aNumber, "", `max_direct_io_size_kb max_device_cache_size_kb per_buffer_cache_size_kb
		max_device_pinned_mem_size_kb poll_mode_max_size_kb io_batchsize max_batch_io_timeout_msecs`),
	group("properties.", aString, "", "io_priority rdma_load_balancing_policy"),
	group("properties.", aList, "", "posix_pool_slab_size_kb posix_pool_slab_count rdma_dev_addr_list rdma_dynamic_routing_order"),
	group("properties.", unsure, "", "rdma_peer_type rdma_dc_key rdma_access_mask rdma_service_level rdma_topN_ranks"),
	group("properties.", unsure, "1.16", "posix_io_mode gds_fallback_io"),
	group("properties.", aTable, "1.16", "gpu_bounce_buffer_slab_config"),
	group("properties.", unsure, "1.18", "vanilla_posix_io_mode"),
	group("fs.", aSwitch, "", "generic.posix_unaligned_writes weka.rdma_write_support gpfs.gds_write_support gpfs.gds_async_support"),
	each("fs.", "lustre beegfs scatefs", ".posix_gds_min_kb", aNumber, ""),
	each("fs.", "lustre beegfs scatefs nfs gpfs weka", ".rdma_dev_addr_list", aList, ""),
	each("fs.", "lustre beegfs scatefs nfs gpfs weka", ".mount_table", aTable, ""),
	each("fs.", "lustre beegfs scatefs nfs gpfs virtiofs", ".use_pci_p2pdma", aSwitch, "1.16"),
	each("block.", "nvme nvmeof raid", ".use_pci_p2pdma", aSwitch, "1.16"),
	each("block.", "raid1 raid10", ".use_pci_p2pdma", aSwitch, "1.18"),
	group("denylist.", aList, "", "drivers devices mounts filesystems fsids"),
	group("miscellaneous.", aSwitch, "", "api_check_aggressive skip_topology_detection stream_memops_bypass"),
	group("miscellaneous.", unsure, "", "rcu_library_used"),
	group("miscellaneous.", unsure, "1.17", "enable_static_routing static_routing_filepath"),
)

// mistaken maps names that people copy from gdscheck's output or from guides to the real keys.
var mistaken = map[string]string{
	"use_compat_mode":           "properties.allow_compat_mode",
	"pci_p2p_transfer_type":     "properties.allow_compat_mode",
	"max_batch_io_size":         "properties.io_batchsize",
	"rdma_peer_affinity_policy": "properties.rdma_load_balancing_policy",
	"min_direct_io_size_kb":     "fs.lustre.posix_gds_min_kb",
}

func group(prefix, takes string, since gds.Version, names string) []key {
	return each(prefix, names, "", takes, since)
}

func each(prefix, names, suffix, takes string, since gds.Version) []key {
	var list []key
	for name := range strings.FieldsSeq(names) {
		list = append(list, key{name: prefix + name + suffix, takes: takes, since: since})
	}
	return list
}

func find(name string) (key, bool) {
	i := slices.IndexFunc(keys, func(k key) bool { return k.name == name })
	if i < 0 {
		return key{}, false
	}
	return keys[i], true
}

// isTable reports whether a key holds an object whose own keys are the user's to choose.
func isTable(name string) bool {
	k, _ := find(name)
	return k.takes == aTable
}

// variable is an environment variable that libcufile reads. sets is the switch it overrides.
type variable struct {
	name, sets   string
	since, until gds.Version
}

var variables = []variable{
	{name: PathVariable},
	{name: "CUFILE_FORCE_COMPAT_MODE", sets: "properties.force_compat_mode"},
	{name: "CUFILE_ALLOW_COMPAT_MODE", sets: "properties.allow_compat_mode", until: "1.17"},
	{name: "CUFILE_USE_PCIP2PDMA", sets: "properties.use_pci_p2pdma", since: "1.13"},
	{name: "CUFILE_SKIP_TOPOLOGY_DETECTION", sets: "miscellaneous.skip_topology_detection", since: "1.7"},
	{name: "CUFILE_NVTX", sets: "profile.nvtx", until: "1.16"},
	{name: "CUFILE_LOGGING_LEVEL"},
	{name: "CUFILE_LOGFILE_PATH"},
	{name: "CUFILE_EXPERIMENTAL_FS"},
	{name: "CUFILE_STATS_LEVEL", since: "1.17"},
	{name: "CUFILE_VISIBLE_DEVICES", since: "1.17"},
	{name: "CUFILE_DMABUF_ENABLE"},
	{name: "CUFILE_ETH_SL"},
	{name: "CUFILE_IB_SL"},
	{name: "CUFILE_IO_PRIORITY"},
	{name: "CUFILE_MAX_DEVICE_CACHE_SIZE"},
	{name: "CUFILE_PER_BUFFER_CACHE_SIZE"},
	{name: "CUFILE_RDMA_DC_KEY"},
	{name: "CUFILE_STREAM_MEMOPS_BYPASS"},
}
