"""A throw-away certificate authority, with its files in a directory."""

import trustme


class Authority:
    def __init__(self, directory, name="ca"):
        self._directory = directory
        self._authority = trustme.CA()
        self.file = directory / f"{name}.crt"
        self._authority.cert_pem.write_to_path(self.file)

    def issue(self, name, *identities):
        """Writes NAME.crt and NAME.key, for loopback unless told otherwise, and returns both."""
        issued = self._authority.issue_cert(*identities or ("127.0.0.1", "localhost"))
        certificate, key = (self._directory / f"{name}.{end}" for end in ("crt", "key"))
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        return certificate, key
