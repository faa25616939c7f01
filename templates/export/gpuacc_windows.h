/* What the library asks of Windows. gpuacc_posix.h defines the same names. */
#ifndef WIN32_LEAN_AND_MEAN
#define WIN32_LEAN_AND_MEAN
#endif
#include <windows.h>

#define OPENCL_CALL __stdcall
#define NO_LIBRARY_ADVICE "OpenCL.dll comes with the graphics driver"

static const char *const usual_libraries[] = {"OpenCL.dll"};

/* Converts a path from UTF-8. One that is not valid UTF-8 is in the process's code page, as main's arguments are. */
static int widen(const char *path, wchar_t wide[LONGEST_PATH]) {
    return MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide, LONGEST_PATH)
        || MultiByteToWideChar(CP_ACP, 0, path, -1, wide, LONGEST_PATH);
}

static void *load_library(const char *path) {
    wchar_t wide[LONGEST_PATH];
    return widen(path, wide) ? LoadLibraryW(wide) : NULL;
}

static any_function library_function(void *library, const char *name) {
    return (any_function)GetProcAddress((HMODULE)library, name);
}

static void describe_last_error(char *text, size_t room) {
    const DWORD code = GetLastError();
    const DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    DWORD length = FormatMessageA(flags, NULL, code, 0, text, (DWORD)room, NULL);
    if (!length) snprintf(text, room, "error %lu", (unsigned long)code);
    while (length && text[length - 1] == ' ') text[--length] = 0;
}

/* Maps a whole file for reading, and returns whether it could. If not, `file->problem` says why. */
static int map_file(const char *path, mapped_file *file) {
    wchar_t wide[LONGEST_PATH];
    HANDLE opened = INVALID_HANDLE_VALUE, mapping = NULL;
    LARGE_INTEGER length;
    length.QuadPart = -1;
    if (widen(path, wide))
        opened = CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_EXISTING, 0, NULL);
    if (opened != INVALID_HANDLE_VALUE && GetFileSizeEx(opened, &length))
        mapping = CreateFileMappingW(opened, NULL, PAGE_READONLY, 0, 0, NULL);
    file->bytes = (size_t)length.QuadPart;
    file->data = mapping ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0) : NULL;
    if (!length.QuadPart) snprintf(file->problem, sizeof file->problem, "it is empty");
    else if (!file->data) describe_last_error(file->problem, sizeof file->problem);
    if (mapping) CloseHandle(mapping);
    if (opened != INVALID_HANDLE_VALUE) CloseHandle(opened);
    return file->data != NULL;
}

static void unmap_file(const mapped_file *file) {
    UnmapViewOfFile(file->data);
}

/* Writes a file under another name and renames it, so that no reader sees a part. It may fail in silence. */
static void replace_file(const char *path, const void *data, size_t bytes) {
    char name[LONGEST_PATH + 16];
    wchar_t partial[LONGEST_PATH], target[LONGEST_PATH];
    DWORD written = 0;
    /* No two living threads have one number, even in different processes. */
    snprintf(name, sizeof name, "%s.%lu", path, (unsigned long)GetCurrentThreadId());
    if (!widen(name, partial) || !widen(path, target)) return;
    const HANDLE opened = CreateFileW(partial, GENERIC_WRITE, 0, NULL, CREATE_ALWAYS, FILE_ATTRIBUTE_NORMAL, NULL);
    if (opened == INVALID_HANDLE_VALUE) return;
    const int is_whole = WriteFile(opened, data, (DWORD)bytes, &written, NULL) && written == bytes;
    if (!CloseHandle(opened) || !is_whole || !MoveFileExW(partial, target, MOVEFILE_REPLACE_EXISTING)) DeleteFileW(partial);
}
