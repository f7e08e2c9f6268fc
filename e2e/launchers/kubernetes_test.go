//go:build acceptance

package launchers_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

const kubeconfig = `apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: certificates/apiserver.crt}}]
users: [{name: test, user: {token: %s}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
`

// The Prometheus Operator's own definition is not at hand, so a PodMonitor's spec goes unchecked.
const podMonitors = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podmonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  names: {kind: PodMonitor, plural: podmonitors}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}
`

// newKubernetes starts a control plane that makes a Job's pods. There is no kubelet to run them.
func newKubernetes(t *testing.T) *site {
	s, token := newSite(t, "etcd", "kube-apiserver", "kube-controller-manager", "kubectl"), rand.Text()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	testkit.Must(t, err)
	keyFile := s.write("accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	config := s.write("kubeconfig", fmt.Sprintf(kubeconfig, token))
	s.env = append(s.env, "KUBECONFIG="+config, "KUBECACHEDIR="+s.path("cache"))

	s.serve("etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379")
	s.serve("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certificates", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24", "--token-auth-file="+s.write("tokens", token+",admin,1,system:masters\n"),
		"--service-account-issuer=test", "--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile)
	s.until("the API server", "kubectl", "get", "--raw=/readyz")
	s.serve("kube-controller-manager", "--kubeconfig="+config, "--controllers=job,serviceaccount", "--leader-elect=false", "--secure-port=0")
	s.until("the controllers", "kubectl", "get", "serviceaccount", "default")
	return s
}

// pod is as much of one as it takes to start its container's command.
type pod struct {
	Metadata struct{ Labels, Annotations map[string]string }
	Spec     struct {
		Hostname   string
		Containers []struct {
			Args []string
			Env  []struct {
				Name, Value string
				ValueFrom   struct{ FieldRef struct{ FieldPath string } }
			}
		}
	}
}

// start stands in for the kubelet of a node, with data as the pod's volume.
func (p pod) start(s *site, node, data string, moreArgs ...string) testkit.Result {
	fields := map[string]string{"spec.nodeName": node}
	for kind, values := range map[string]map[string]string{"labels": p.Metadata.Labels, "annotations": p.Metadata.Annotations} {
		for key, value := range values {
			fields[fmt.Sprintf("metadata.%s['%s']", kind, key)] = value
		}
	}
	command := []string{"env", "--chdir=" + data, "HOSTNAME=" + p.Spec.Hostname}
	for _, v := range p.Spec.Containers[0].Env {
		if v.Value += fields[v.ValueFrom.FieldRef.FieldPath]; v.Value == "" {
			s.t.Errorf("%s has no value", v.Name)
		}
		command = append(command, v.Name+"="+v.Value)
	}
	command = append(command, "gpufeed")
	for _, arg := range p.Spec.Containers[0].Args {
		command = append(command, strings.Replace(arg, "/data", data, 1))
	}
	return s.run(onHost(p.Spec.Hostname, append(command, moreArgs...)...)...)
}

func TestKubernetes(t *testing.T) {
	s := newKubernetes(t)
	s.must("kubectl", "apply", "--filename", s.write("podmonitors.yaml", podMonitors))
	s.until("PodMonitors", "kubectl", "get", "podmonitors")
	s.must("kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted", "pod-security.kubernetes.io/warn=restricted")
	apply := []string{"kubectl", "apply", "--validate=strict", "--warnings-as-errors", "--filename"}
	testkit.WantText(t, s.must(append(apply, testkit.Repo("deploy", "kubernetes"))...), "daemonset.apps/", "job.batch/", "podmonitor.", "networkpolicy.")

	misspelt := `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a", "lables": {}}}`
	testkit.WantText(t, s.run(append(apply, s.write("misspelt.json", misspelt))...).Want(t, 1).Stderr, "unknown field")

	var pods struct{ Items []pod }
	testkit.Eventually(t, "the Job's pods", func() bool {
		s.run("kubectl", "get", "pods", "--output=json").Want(t, 0).JSON(t, &pods)
		return len(pods.Items) == 4
	})
	data, logs := s.mkdir("data"), make([]testkit.Result, len(pods.Items))
	policy := s.policy()
	var nodes errgroup.Group
	for i, p := range pods.Items { // listed in order of index
		nodes.Go(func() error {
			logs[i] = p.start(s, fmt.Sprint("node", i), data, policy...)
			return nil
		})
	}
	_ = nodes.Wait()
	for i, log := range logs[1:] {
		if log.Stdout != "" || log.Code != logs[0].Code {
			t.Errorf("pod %d: %+v", i+1, log)
		}
	}
	logs[0].Want(t, 3)
	checkReport(t, data, "kubernetes", 4)
	checkEmpty(t, data)
}
