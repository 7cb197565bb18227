# A user's project, which knows only the installed package. LANGUAGE is C or CXX.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES ${LANGUAGE})
find_package(ferry ${WANTED_VERSION} REQUIRED)

add_executable(shared ${SOURCE})
target_link_libraries(shared PRIVATE ferry::ferry)
add_executable(static ${SOURCE})
target_link_libraries(static PRIVATE ferry::ferry_static)
