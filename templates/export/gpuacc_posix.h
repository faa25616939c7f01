/* What the library asks of Linux, Android and macOS. gpuacc_windows.h defines the same names. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define OPENCL_CALL
#define NO_LIBRARY_ADVICE "on Android, name libOpenCL.so, libOpenCL-pixel.so and libOpenCL-car.so in the manifest"

#if UINTPTR_MAX > 0xffffffffu
#define VENDOR_LIB "/vendor/lib64/"
#else
#define VENDOR_LIB "/vendor/lib/"
#endif

static const char *const usual_libraries[] = {
    /* On a Pixel or in a car, one of these may be all that an app is allowed to open. */
    "libOpenCL-pixel.so", "libOpenCL-car.so",
    /* The system's loader, or a phone's driver. */
    "libOpenCL.so.1", "libOpenCL.so", VENDOR_LIB "libOpenCL.so", "/system" VENDOR_LIB "libOpenCL.so",
    /* Drivers that no loader may know of. */
    "libGLES_mali.so", VENDOR_LIB "egl/libGLES_mali.so", "/system" VENDOR_LIB "egl/libGLES_mali.so",
    VENDOR_LIB "libPVROCL.so", "libmali.so.1", "libmali.so",
    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
};

static void *load_library(const char *path) {
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static any_function library_function(void *library, const char *name) {
    return as_function(dlsym(library, name));
}

/* Maps a whole file for reading, and returns whether it could. If not, `file->problem` says why. */
static int map_file(const char *path, mapped_file *file) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    const off_t length = descriptor < 0 ? -1 : lseek(descriptor, 0, SEEK_END);
    file->bytes = (size_t)length;
    file->data = length > 0 ? mmap(NULL, file->bytes, PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
    if (file->data == MAP_FAILED) snprintf(file->problem, sizeof file->problem, "%s", length ? strerror(errno) : "it is empty");
    if (descriptor >= 0) close(descriptor);
    return file->data != MAP_FAILED;
}

static void unmap_file(const mapped_file *file) {
    munmap(file->data, file->bytes);
}

/* Writes a file under another name and renames it, so that no reader sees a part. It may fail in silence. */
static void replace_file(const char *path, const void *data, size_t bytes) {
    char partial[LONGEST_PATH + 8];
    snprintf(partial, sizeof partial, "%s.XXXXXX", path);
    const int descriptor = mkstemp(partial);
    if (descriptor < 0) return;
    const int is_whole = write(descriptor, data, bytes) == (ssize_t)bytes;
    if (close(descriptor) || !is_whole || rename(partial, path)) remove(partial);
}
