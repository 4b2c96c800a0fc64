"""The script that `backend.assemble` runs: LLVM IR in, a binary out. It imports only llvmlite."""

import json
import sys

import llvmlite.binding as llvm


def main() -> None:
    backend = json.loads(sys.argv[1])
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for option in backend["options"]:
        llvm.set_option("xeflash", option)
    module = llvm.parse_assembly(sys.stdin.buffer.read().decode())
    module.verify()
    machine = llvm.Target.from_triple(backend["triple"]).create_target_machine(
        backend["cpu"], backend["features"], opt=2 if backend["optimise"] else 0, reloc="pic"
    )
    sys.stdout.buffer.write(machine.emit_object(module))


if __name__ == "__main__":
    main()
