opsmith_test(server opsmith_server)
