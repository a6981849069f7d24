"""Limits the lists and arrays that compiled systems make. Without a limit, the operating system kills the process."""

import re

MOST_BYTES = 2**28

_ALLOCATOR = re.compile(
    r"^declare [^@\n]*@(?P<name>NRT_MemInfo_(?:alloc|new_varsize|varsize_(?:re)?alloc)\w*)\((?P<types>[^)]*)\).*$",
    re.MULTILINE,
)


def limit_allocations(llvm_text: str) -> str:
    """Makes numba's allocators return null above MOST_BYTES, for which numba raises MemoryError."""
    for declared in _ALLOCATOR.finditer(llvm_text):
        name, types = declared["name"], [parameter.split()[0] for parameter in declared["types"].split(",")]
        parameters = ", ".join(f"{kind} %p{number}" for number, kind in enumerate(types))
        llvm_text = llvm_text.replace(f"@{name}(", f"@limited_{name}(")
        llvm_text = llvm_text.replace(
            declared[0].replace("@", "@limited_"),
            f"""{declared[0]}
            define internal ptr @limited_{name}({parameters}) {{
                %fits = icmp ule i64 %p{types.index("i64")}, {MOST_BYTES}
                br i1 %fits, label %allocate, label %refuse
            allocate:
                %memory = call ptr @{name}({parameters})
                ret ptr %memory
            refuse:
                ret ptr null
            }}""",
        )
    return llvm_text
