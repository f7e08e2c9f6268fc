package store

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// S3Config says which server holds the buckets. It has no secrets, so it can be
// stored; credentials come from the environment of the process that connects.
type S3Config struct {
	Endpoint string `json:"endpoint,omitempty"` // a URL; empty means Amazon S3
	Region   string `json:"region,omitempty"`
}

// WithEnvironment fills the unset fields from the variables that the AWS tools read.
func (c S3Config) WithEnvironment() S3Config {
	c.Endpoint = cmp.Or(c.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
	c.Region = cmp.Or(c.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	return c
}

// NewS3 prepares a client; it does not connect.
func NewS3(config S3Config) (*S3, error) {
	endpoint, err := url.Parse(cmp.Or(config.Endpoint, "https://s3.amazonaws.com"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("the S3 endpoint is not an http:// or https:// URL; correct AWS_ENDPOINT_URL")
	}
	creds, err := findCredentials(config)
	if err != nil {
		return nil, err
	}
	core, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds:      creds,
		Secure:     endpoint.Scheme == "https",
		Region:     config.Region,
		MaxRetries: 3, // the caller retries whole files too
	})
	if err != nil {
		return nil, fmt.Errorf("S3 endpoint %s: %w", endpoint.Host, err)
	}
	return &S3{core: core}, nil
}

// findCredentials asks the cloud for a role only as a last resort, and only for Amazon's own S3.
func findCredentials(config S3Config) (*credentials.Credentials, error) {
	for _, creds := range []*credentials.Credentials{credentials.NewEnvAWS(), credentials.NewFileAWSCredentials("", "")} {
		if value, err := creds.GetWithContext(nil); err == nil && value.AccessKeyID != "" {
			return creds, nil
		}
	}
	if config.Endpoint == "" && !strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return credentials.NewIAM(""), nil
	}
	return nil, errors.New("no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add a profile to ~/.aws/credentials")
}
