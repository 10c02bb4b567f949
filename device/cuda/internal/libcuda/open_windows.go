//go:build amd64 || arm64

package libcuda

import "golang.org/x/sys/windows"

const libraryName = "nvcuda.dll"

// openLibrary searches only the system directory, never the working directory.
func openLibrary(name string) (uintptr, error) {
	handle, err := windows.LoadLibraryEx(name, 0, windows.LOAD_LIBRARY_SEARCH_SYSTEM32)
	return uintptr(handle), err
}

func findSymbol(handle uintptr, name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(handle), name)
}
