#include "run/preload.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* ---- Finding ---- */

/* Several Pythons may share a prefix, and the command is from the one that was installed last. */
static bool find_newest(const char *pattern, char path[PATH_MAX]) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return false;
    const char *newest = NULL;
    time_t changed = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat file;
        if (stat(found.gl_pathv[i], &file) == 0 && (!newest || file.st_ctime > changed)) {
            newest = found.gl_pathv[i];
            changed = file.st_ctime;
        }
    }
    bool exists = newest && realpath(newest, path);
    globfree(&found);
    return exists;
}

ferry_result preload_find(const char *user, const char *const places[], char path[PATH_MAX]) {
    char folder[PATH_MAX], pattern[3 * PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        return fail(FERRY_SYSTEM_ERROR, "%s cannot find its own program: %m", user);
    *strrchr(folder, '/') = 0;
    size_t length = 0;
    for (const char *letter = folder; *letter; letter++) {
        if (strchr("*?[\\", *letter))
            pattern[length++] = '\\';
        pattern[length++] = *letter;
    }
    for (; *places; places++) {
        snprintf(pattern + length, sizeof pattern - length, "/%s", *places);
        if (find_newest(pattern, path))
            return FERRY_OK;
    }
    return fail(FERRY_SYSTEM_ERROR, "%s needs %.500s/%s, which is missing", user, folder,
                places[-1]);
}

/* ---- The loader's lists ---- */

/* Sets the variable to those of its entries that are neither `unwanted` nor rejected by
 * `is_unwanted`, and then `last`. Each of the three may be NULL. */
static ferry_result edit_list(const char *name, const char *unwanted,
                              bool (*is_unwanted)(const char *), const char *last) {
    const char *separators = strcmp(name, "LD_PRELOAD") == 0 ? ": " : ":;";
    const char *before = getenv(name);
    before = before ? before : "";
    char *entries = strdup(before);
    char *after = calloc(strlen(before) + (last ? strlen(last) : 0) + 3, 1), *end = after;
    if (!entries || !after) {
        free(entries);
        free(after);
        return fail_system("cannot set a variable");
    }
    /* An empty entry of LD_LIBRARY_PATH is the working directory, so it is kept. */
    for (char *rest = *entries ? entries : NULL, *entry; (entry = strsep(&rest, separators));)
        if (!(unwanted && strcmp(entry, unwanted) == 0) &&
            !(is_unwanted && *entry && is_unwanted(entry)))
            end = stpcpy(stpcpy(end, ":"), entry);
    if (last)
        stpcpy(stpcpy(end, ":"), last);
    if (*after)
        setenv(name, after + 1, true);
    else
        unsetenv(name);
    free(entries);
    free(after);
    return FERRY_OK;
}

static ferry_result append(const char *name, const char *entry) {
    return edit_list(name, entry, NULL, entry);
}

static void folder_of(const char *path, char folder[PATH_MAX]) {
    snprintf(folder, PATH_MAX, "%.*s", (int)(strrchr(path, '/') - path), path);
}

ferry_result preload_check(const char *user, const char *path) {
    if (strpbrk(path, ":;"))
        return fail(FERRY_UNSUPPORTED, "%s cannot preload %.500s, which has : or ; in it", user,
                    path);
    return FERRY_OK;
}

ferry_result preload_add(const char *path) {
    if (!strchr(path, ' '))
        return append("LD_PRELOAD", path);
    char folder[PATH_MAX]; /* spaces separate the entries of LD_PRELOAD */
    folder_of(path, folder);
    TRY(append("LD_LIBRARY_PATH", folder));
    return append("LD_PRELOAD", strrchr(path, '/') + 1);
}

ferry_result preload_remove(bool (*is_unwanted)(const char *entry)) {
    return edit_list("LD_PRELOAD", NULL, is_unwanted, NULL);
}

ferry_result preload_remove_folder_of(const char *path) {
    char folder[PATH_MAX];
    folder_of(path, folder);
    return strchr(path, ' ') ? edit_list("LD_LIBRARY_PATH", folder, NULL, NULL) : FERRY_OK;
}
