// Whether a type that Ferry declares is laid out and passed like the vendor's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

// Specialised for each structure and each kind of handle.
template <typename Ours> struct VendorsOf { using Type = Ours; };

template <typename T> constexpr bool isInteger = std::is_integral_v<T> || std::is_enum_v<T>;

template <typename Ours, typename Theirs> constexpr bool alike();

template <typename Result, typename... Ours, typename TheirResult, typename... Theirs>
constexpr bool signaturesAlike(Result (*)(Ours...), TheirResult (*)(Theirs...)) {
    if constexpr (sizeof...(Ours) == sizeof...(Theirs))
        return alike<Result, TheirResult>() && (alike<Ours, Theirs>() && ...);
    return false;
}

template <typename Ours, typename Theirs> constexpr bool alike() {
    if constexpr (std::is_const_v<Ours> != std::is_const_v<Theirs>)
        return false;
    else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
        return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
    else if constexpr (std::is_function_v<Ours> && std::is_function_v<Theirs>)
        return signaturesAlike(static_cast<Ours *>(nullptr), static_cast<Theirs *>(nullptr));
    // An array of bytes may stand for a structure that Ferry does not look into.
    else if constexpr ((isInteger<Ours> && isInteger<Theirs>) || std::is_array_v<Ours>)
        return sizeof(Ours) == sizeof(Theirs) && alignof(Ours) <= alignof(Theirs);
    else
        return std::is_same_v<typename VendorsOf<std::remove_const_t<Ours>>::Type,
                              std::remove_const_t<Theirs>>;
}
