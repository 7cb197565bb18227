#include "machine/root.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40, HOST_PATH_BYTES = PATH_MAX + ROOT_PATH_BYTES };

ferry_result root_open(struct root *root, const char *directory) {
    *root = (struct root){.is_live = !directory};
    if (!directory)
        return FERRY_OK;
    DIR *listing = realpath(directory, root->directory) ? opendir(root->directory) : NULL;
    if (!listing)
        return fail(FERRY_INVALID_ARGUMENT, "cannot read the snapshot \"%s\": %m", directory);
    closedir(listing);
    return FERRY_OK;
}

bool path_join(char path[ROOT_PATH_BYTES], const char *directory, const char *name) {
    return snprintf(path, ROOT_PATH_BYTES, "%s/%s", directory, name) < ROOT_PATH_BYTES;
}

static const char *on_host(const struct root *root, const char *path, char host[HOST_PATH_BYTES]) {
    snprintf(host, HOST_PATH_BYTES, "%s%s", root->directory, path);
    return host;
}

static bool read_link(const char *host, char target[PATH_MAX]) {
    ssize_t length = readlink(host, target, PATH_MAX - 1);
    target[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* Strips the snapshot's own directory, present or former, from an absolute link's target. */
static const char *without_snapshot_prefix(const struct root *root, const char *target) {
    size_t length = strlen(root->directory);
    if (strncmp(target, root->directory, length) == 0 && target[length] == '/')
        return target + length;
    const char *sysfs = strstr(target, "/sys/");
    return sysfs ? sysfs : target;
}

static void drop_last_part(char *path) {
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
}

/* Turns `rest`, the path still to be walked, into the link's target and then `after`. */
static bool follow_link(const struct root *root, char *resolved, char *rest, const char *after) {
    char host[HOST_PATH_BYTES], target[PATH_MAX], joined[ROOT_PATH_BYTES];
    if (!read_link(on_host(root, resolved, host), target))
        return false;
    bool is_absolute = *target == '/';
    if (!path_join(joined, is_absolute ? without_snapshot_prefix(root, target) : target, after))
        return false;
    memcpy(rest, joined, sizeof joined);
    drop_last_part(resolved);
    if (is_absolute)
        *resolved = '\0';
    return true;
}

static mode_t resolve(const struct root *root, const char *directory, const char *name,
                      bool follows_last, char resolved[ROOT_PATH_BYTES]) {
    char rest[ROOT_PATH_BYTES], host[HOST_PATH_BYTES];
    if (!path_join(rest, directory, name))
        return 0;
    *resolved = '\0';
    struct stat status = {.st_mode = S_IFDIR};
    int links = 0;
    for (const char *part = rest; *(part += strspn(part, "/"));) {
        size_t length = strcspn(part, "/"), used = strlen(resolved);
        if (!S_ISDIR(status.st_mode) || used + length + 2 > ROOT_PATH_BYTES)
            return 0;
        bool is_dots = length <= 2 && strspn(part, ".") == length;
        if (!is_dots)
            snprintf(resolved + used, ROOT_PATH_BYTES - used, "/%.*s", (int)length, part);
        else if (length == 2)
            drop_last_part(resolved);
        part += length;
        if (!is_dots && lstat(on_host(root, resolved, host), &status) != 0)
            return 0;
        if (S_ISLNK(status.st_mode) && (*part || follows_last)) {
            if (++links > MAX_LINKS || !follow_link(root, resolved, rest, part))
                return 0;
            part = rest;
            status.st_mode = S_IFDIR;
        }
    }
    return status.st_mode & S_IFMT;
}

mode_t root_resolve(const struct root *root, const char *directory, const char *name,
                    char resolved[ROOT_PATH_BYTES]) {
    return resolve(root, directory, name, true, resolved);
}

bool root_has(const struct root *root, const char *directory, const char *name) {
    char resolved[ROOT_PATH_BYTES];
    return resolve(root, directory, name, false, resolved) != 0;
}

void root_link_name(const struct root *root, const char *directory, const char *name, char *target,
                    size_t capacity) {
    char resolved[ROOT_PATH_BYTES], host[HOST_PATH_BYTES], whole[PATH_MAX];
    *target = '\0';
    if (resolve(root, directory, name, false, resolved) != S_IFLNK ||
        !read_link(on_host(root, resolved, host), whole))
        return;
    for (size_t length = strlen(whole); length && whole[length - 1] == '/';)
        whole[--length] = '\0';
    const char *last = strrchr(whole, '/');
    last = last ? last + 1 : whole;
    if (strlen(last) < capacity)
        memcpy(target, last, strlen(last) + 1);
}

/* On the live machine the kernel may follow the links, which is several times quicker. */
static int open_as(const struct root *root, const char *directory, const char *name, mode_t type) {
    char path[ROOT_PATH_BYTES], host[HOST_PATH_BYTES];
    if (root->is_live ? !path_join(path, directory, name)
                      : root_resolve(root, directory, name, path) != type)
        return -1;
    return open(on_host(root, path, host), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

size_t root_read(const struct root *root, const char *directory, const char *name, char *content,
                 size_t capacity) {
    size_t length = 0;
    int file = open_as(root, directory, name, S_IFREG);
    if (file >= 0) {
        for (ssize_t got; (got = read(file, content + length, capacity - 1 - length)) > 0;)
            length += (size_t)got;
        close(file);
    }
    content[length] = '\0';
    return length;
}

bool root_list(const struct root *root, const char *directory,
               void (*visit)(const char *directory, const char *name, void *context),
               void *context) {
    int file = open_as(root, directory, "", S_IFDIR);
    if (file < 0)
        return false;
    DIR *listing = fdopendir(file);
    if (!listing) {
        close(file);
        return false;
    }
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (*entry->d_name != '.')
            visit(directory, entry->d_name, context);
    closedir(listing);
    return true;
}
