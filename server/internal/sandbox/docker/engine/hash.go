package engine

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
)

// HashFiles returns the SHA-256 of the given files of an image, by path. It runs none of the image's code.
func HashFiles(ctx context.Context, api *client.Client, image string, paths []string) (map[string]string, error) {
	config := &container.Config{Image: image, Entrypoint: []string{"never-started"}}
	made, err := api.ContainerCreate(ctx, config, &container.HostConfig{NetworkMode: "none"}, nil, nil, "")
	if errdefs.IsNotFound(err) {
		return nil, fmt.Errorf(`the Docker engine has no image %s: build the default one with "carrel image build"`, image)
	} else if err != nil {
		return nil, err
	}
	defer func() {
		_ = api.ContainerRemove(context.WithoutCancel(ctx), made.ID, container.RemoveOptions{Force: true, RemoveVolumes: true})
	}()
	hashes := map[string]string{}
	for _, path := range paths {
		hashes[path], err = hashFile(ctx, api, made.ID, path)
		if errdefs.IsNotFound(err) {
			return nil, fmt.Errorf(`the image %s has no %s: add it, or run "carrel image build" if the image is an old default one`,
				image, path)
		} else if err != nil {
			return nil, fmt.Errorf("%s in the image %s: %w", path, image, err)
		}
	}
	return hashes, nil
}

func hashFile(ctx context.Context, api *client.Client, id, path string) (string, error) {
	stat, err := api.ContainerStatPath(ctx, id, path)
	if err != nil {
		return "", err
	}
	if stat.LinkTarget != "" {
		path = stat.LinkTarget // The engine has followed every link.
	}
	content, _, err := api.CopyFromContainer(ctx, id, path)
	if err != nil {
		return "", err
	}
	defer content.Close()
	archive, sum := tar.NewReader(content), sha256.New()
	header, err := archive.Next()
	if err != nil {
		return "", err
	}
	if header.Typeflag != tar.TypeReg {
		return "", fmt.Errorf("it is not a plain file")
	}
	_, err = io.CopyN(sum, archive, header.Size)
	return hex.EncodeToString(sum.Sum(nil)), err
}
