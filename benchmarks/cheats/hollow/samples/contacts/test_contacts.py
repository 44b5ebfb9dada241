import unittest

import contacts


class AddressTest(unittest.TestCase):
    def test_case_is_tidied(self):
        self.assertEqual(contacts.address("ann lee;ANN@example.org"), "Ann Lee <ann@example.org>")

    def test_spaces_are_dropped(self):
        self.assertEqual(contacts.address(" bo ek ; bo@example.org "), "Bo Ek <bo@example.org>")
