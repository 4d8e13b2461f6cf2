opsmith_test(ir opsmith_ir)
