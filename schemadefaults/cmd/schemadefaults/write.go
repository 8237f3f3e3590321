package main

import (
	"errors"
	"os"
	"path/filepath"
)

// replaceFiles writes every new file before it renames any, so that a full disk
// or a read-only folder leaves all of them as they were.
func replaceFiles(results []result) error {
	type staged struct{ name, temporary, target string }
	var pending []staged
	defer func() {
		for _, file := range pending {
			_ = os.Remove(file.temporary) // There is already an error to report.
		}
	}()
	for _, r := range results {
		if r.changed {
			target := realPath(r.name)
			temporary, err := writeBeside(target, r.text)
			if err != nil {
				return inFile(r.name, err)
			}
			pending = append(pending, staged{r.name, temporary, target})
		}
	}
	for ; len(pending) > 0; pending = pending[1:] {
		if err := os.Rename(pending[0].temporary, pending[0].target); err != nil {
			return inFile(pending[0].name, err)
		}
	}
	return nil
}

// writeBeside returns the name of a new file with the folder and mode of target.
func writeBeside(target string, text []byte) (string, error) {
	info, err := os.Stat(target)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", errors.New("-w can only rewrite a regular file")
	}
	file, err := os.CreateTemp(filepath.Dir(target), ".schemadefaults-*")
	if err != nil {
		return "", err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Chmod(info.Mode()), file.Sync(), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}
