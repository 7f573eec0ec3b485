# Who answers some questions of CAIQ 3.0.1. Model-labelled; not endorsed by its publisher.
framework: CAIQ
version: 3.0.1
questions:
  AAC-03.1: {wording: "67170e24d90de393", by: platform, answer: key-separation, short: "Yes"}
  AAC-03.3: {wording: "2994f82165b68634", by: both, answer: regions, short: "Yes"}
  BCR-11.5: {wording: "de907155fe955efe", by: platform, answer: restore-tests, short: "Yes"}
  CCC-04.1: {wording: "ac41426734d7c78e", by: both, answer: approved-images, short: "Yes"}
  DSI-02.1: {wording: "5c2f9b17dc8bee9f", by: platform, answer: architecture-diagram, short: "Yes"}
  DSI-03.1: {wording: "c77d92269d07d641", by: platform, answer: secure-protocols, short: "Yes"}
  DSI-03.2: {wording: "45cb60191b69479a", by: platform, answer: service-identities, short: "Yes", checks: ["tls"]}
  DSI-07.1: {wording: "6ff68b8710a7ccb0", by: both, answer: deletion, short: "Yes"}
  EKM-02.1: {wording: "b55e1d88cec5d276", by: platform, answer: key-separation, short: "Yes"}
  EKM-02.2: {wording: "9d6d9bdb750e87f7", by: platform, answer: key-management, short: "Yes"}
  EKM-03.1: {wording: "77b634cf2318a88b", by: platform, answer: encryption-at-rest, short: "Yes"}
  EKM-03.2:
    wording: "de6705a8212958c3"
    by: platform
    answer: encryption-in-transit
    short: "Yes"
    checks: ["sealed-storage"]
    note: Between machines, the service's components use mutual TLS, and snapshots travel sealed.
  EKM-03.3: {wording: "51a0e522a55cebc6", by: platform, answer: customer-managed-keys, short: "Yes"}
  EKM-04.1: {wording: "f300e6e8373713fe", by: platform, answer: standard-algorithms, short: "Yes"}
  EKM-04.2: {wording: "b9a516f913fdbcaa", by: platform, answer: customer-managed-keys, short: "Yes"}
  IAM-08.1: {wording: "e6197fc5985a8a25", by: platform, answer: break-glass, short: "Yes"}
  IAM-12.1: {wording: "05152a21f36ccd96", by: platform, answer: federation, short: "Yes"}
  IAM-12.2: {wording: "3658800b69943efb", by: platform, answer: federation, short: "Yes"}
  IAM-12.3: {wording: "31d958abcec3e173", by: platform, answer: federation, short: "Yes"}
  IAM-12.6: {wording: "f507a0a075471c73", by: platform, answer: second-factor-offered, short: "Yes"}
  IAM-12.7: {wording: "f95499cfdcf91a12", by: platform, answer: federation, short: "Yes"}
  IAM-12.8:
    wording: "619df9f6f2e6e111"
    by: platform
    answer: password-rules
    short: "No"
    note: There is no lockout.
  IAM-12.9:
    wording: "6729437a9ccfcccf"
    by: platform
    answer: password-rules
    short: "No"
    note: There is no lockout.
  IAM-12.10: {wording: "f8bcd76b2c6688ed", by: platform, answer: password-rules, short: "No"}
  IAM-13.3: {wording: "b4de98ba52bd96ba", by: both, answer: hardening, short: "Yes"}
  IVS-01.2: {wording: "8d6d85f694a8d8aa", by: both, answer: log-access, short: "Yes"}
  IVS-01.4: {wording: "cd4efda24984298f", by: platform, answer: log-protection, short: "Yes"}
  IVS-03.1: {wording: "d2fff2acc9cbf9e7", by: platform, answer: time-synchronisation, short: "Yes"}
  IVS-06.4: {wording: "cc34f4ca60e2b780", by: both, answer: network-restrictions, short: "Yes"}
  IVS-09.1: {wording: "d76dd42cecf08261", by: platform, answer: firewall, short: "Yes"}
  IVS-09.4: {wording: "290f30a0f974aed4", by: platform, answer: firewall, short: "Yes"}
  IVS-10.1: {wording: "95529647cbd459a5", by: platform, answer: secure-protocols, short: "Yes"}
  IPY-04.1: {wording: "2e01f8ef46eded9a", by: platform, answer: secure-protocols, short: "Yes"}
  TVM-02.3: {wording: "e911892530ce25eb", by: both, answer: image-scanning, short: "Yes"}
